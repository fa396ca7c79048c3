"""What all shapes of table share: the columns' roles, and each recording's and rater's rows."""

import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from itertools import chain

from actsure.core.annotation import Annotation
from actsure.core.segmentation import SEGMENT_COLUMNS, UNFAMILIAR_COLUMN
from actsure.core.timebase import SECONDS_PER_DAY
from actsure.errors import InputError, format_names
from actsure.io.annotations import columns
from actsure.io.annotations.builder import AnnotationBuilder, group_by
from actsure.io.annotations.layouts import Layout
from actsure.io.annotations.source import AnnotationFile
from actsure.io.media import get_media_name, get_media_stem, is_file_name
from actsure.io.subjects import SUBJECT_NAMES
from actsure.io.tables.cells import is_day, parse_positive_number
from actsure.io.tables.reader import parse_split_name
from actsure.io.tables.roles import find_role_column, match_columns
from actsure.io.tables.table import Table
from actsure.io.tables.times import TimeOptions, Times, apply_time_zone, parse_seconds


class LabelTable:
    """A table with a layout. ``reserved`` are the columns that can have no other role.

    ``parts`` has a builder and its row indices for each recording and rater, and ``tracks`` each
    row's track.
    """

    def __init__(
        self, table: Table, layout: Layout, source: AnnotationFile, reserved: Collection[int | None]
    ) -> None:
        self.table, self.layout, self.source = table, layout, source
        self.is_native = table.header[: len(SEGMENT_COLUMNS)] == [*SEGMENT_COLUMNS]
        self.requested = columns.get_requested_columns(table, source)
        self.reserved = {*reserved, *self.requested}
        self.track_column = self._find_named(*layout.track or ("track", "tier", "tier name"))
        self.flag_column = self._find_named(UNFAMILIAR_COLUMN)
        self.has_track_columns = layout.has_track_columns and self.track_column is None
        recording_column = self._find_role("recording")
        rater_column = self._find_role("rater", columns.RATER_NAMES[:-1], ["experimenter"])
        raters = table.get_cells(rater_column)
        subject_column = self._find_role("group", SUBJECT_NAMES)
        names = self._find_recording_names(recording_column, raters)
        rows_by_key = group_by([*zip(names, raters, strict=True)].__getitem__, range(len(table)))
        self.parts = [(self._create_builder(*key), rows) for key, rows in rows_by_key.items()]
        self.parts = self.parts or [(self._create_builder("", ""), [])]
        if self._assign_subjects(subject_column):
            self._set_field("group", self._find_role("group", ["group"]), str)
        # A column named 'set' may also count the sets of an exercise.
        cells = table.get_cells(table.find_column("partition", "set"))
        other_names = ("partition", "set") if "test" in map(parse_split_name, set(cells)) else ()
        split_column = self._find_role("split", ["split"], ["subset"], other_names)
        self._set_field("split", split_column, parse_split_name)
        self._set_field("unfamiliar", self.flag_column, lambda cell: cell.casefold() == "true")
        if not layout.signature:
            self._set_field("rate", self._find_named("fps", "frame rate"), parse_positive_number)

    def _find_named(self, *names: str) -> int | None:
        if (column := columns.find_last_column(self.table, names)) in self.reserved:
            return None
        self.reserved.add(column)
        return column

    def _find_role(self, role: str, *name_groups: Iterable[str]) -> int | None:
        table, name = self.table, getattr(self.source.options, f"{role}_column")
        # These options may name a column of the score table instead.
        is_absent = name and role != "rater" and table.find_column(name) is None
        name = None if is_absent else self.source.use_option(f"{role}_column")
        matches = match_columns(table, chain(*name_groups[:1]))
        matches = [column for column in matches if column not in self.reserved]
        cells = list(map(table.get_cells, matches)) if role in ("group", "rater") else []
        # Columns such as animal_id and animal_name may divide the rows alike.
        is_unambiguous = {len(set(c)) for c in cells} == {len(set(zip(*cells, strict=True)))}
        excluded = {*self.reserved, *(matches[1:] if is_unambiguous else ())}
        column = find_role_column(table, role, *name_groups, requested=name, excluded=excluded)
        self.reserved.add(column)
        return column

    def _find_recording_names(self, requested: int | None, raters: list[str]) -> list[str]:
        def count_unique(*cells: list[str]) -> int:
            return len(set(zip(*cells, strict=True)))

        table, column = self.table, requested
        if column is None and self.layout.recording:
            column = self._find_named(*self.layout.recording)
        elif column is None:
            column = self._find_role("recording", *columns.RECORDING_NAMES)
        names = table.get_cells(column)
        if requested is None and any(ids := table.get_cells(self._find_named("id"))):
            # If each file has one rater and one id, and raters share ids, the files are theirs.
            is_per_rater = count_unique(names) == count_unique(names, ids, raters)
            if is_per_rater and count_unique(ids, raters) > count_unique(ids):
                table.record_decision("recording column", "id", "the raters share its values")
                names = ids
            elif not any(names) and 1 < count_unique(ids) < len(ids):
                raise InputError(
                    f"{table.source}: the column 'id' repeats its values. Give --recording-column "
                    "id if they are recordings, --group-column id if subjects, or else remove it."
                )
        if any(names) and "" in names:
            location = table.format_location(names.index(""), column)
            raise InputError(f"{location} is empty. Name the recording there.")
        return names

    def _create_builder(self, name: str, rater: str) -> AnnotationBuilder:
        # In the native format, a recording name is literal even if it has a file suffix.
        is_file = not (self.is_native or self.layout.recording) and is_file_name(name)
        stem = get_media_stem(name) if is_file or name.endswith(".eaf") else name
        fields = {"rater": rater or None, "media": (get_media_name(name),) if is_file else ()}
        return AnnotationBuilder(stem or self.source.stem, str(self.source), fields=fields)

    def _set_field(self, name: str, column: int | None, parse: Callable[[str], object]) -> None:
        cells = self.table.get_cells(column)
        for builder, rows in self.parts if column is not None else ():
            values = [*filter(None, dict.fromkeys(cells[row] for row in rows))]
            builder.fields[name] = parse(values[0]) if values else None
            if len(values) > 1:
                builder.diagnostics.problems.append(
                    f"{self.table.format_location(rows[0], column)}: {builder.recording} has "
                    f"{format_names(values)}. Give each recording one value, or rename the column."
                )

    def _assign_subjects(self, column: int | None) -> bool:
        """Make several subjects in a recording tracks. Return whether groups are still needed."""
        table, is_boris = self.table, self.layout.name == "boris"
        if column is not None and self.source.options.group_column:
            self._set_field("group", column, str)
        self.tracks = table.get_cells(self.track_column)
        if is_boris:
            self.tracks = ["" if t.casefold() == "no focal subject" else t for t in self.tracks]
        subjects = self.tracks if is_boris and column is None else table.get_cells(column)
        for builder, rows in self.parts:
            builder.fields["subjects"] = (*filter(None, dict.fromkeys(subjects[i] for i in rows)),)
        has_several = any(len(builder.fields["subjects"]) > 1 for builder, _ in self.parts)
        is_track = self.track_column is None and column == table.find_column("subject")
        if column is not None and (has_several or is_track) and not self.layout.track:
            pairs = zip(subjects, self.tracks, strict=True)
            self.tracks = [f"{subject} {track}" for subject, track in pairs]
        return column is None or has_several

    def find_label_columns(self) -> list[int]:
        """Return the columns of labels. If there are several, each is a track."""
        declared_column = columns.find_last_column(self.table, self.layout.label)
        if self.requested or declared_column is not None:
            return self.requested or [declared_column or 0]
        if not self.has_track_columns:
            return [columns.find_label_column(self.table, self.reserved)]
        pattern = re.compile("$|(begin|end) time|duration|file path", re.I)
        names = enumerate(self.table.header)
        return [i for i, name in names if i not in self.reserved and not pattern.match(name)]

    def iterate_tracks(self) -> Iterator[tuple[AnnotationBuilder, str, list[int]]]:
        for builder, part_rows in self.parts:
            for track, rows in group_by(self.tracks.__getitem__, part_rows).items():
                yield builder, track, rows

    def read_times(
        self, time_columns: Sequence[int], unit: str | None, *, are_segments: bool = True
    ) -> Times:
        """Read a time, or a start and an end. Clock times are dated if a recording spans days."""
        table, source = self.table, self.source
        times = columns.read_times(table, time_columns, source, unit, are_segments=are_segments)
        has_clock_times = not (times.unit or times.is_date or self.layout.signature)
        for column in range(len(table.header)) if has_clock_times else ():
            cells = table.get_cells(column)
            has_days = table.matches_majority(column, is_day)
            if has_days and any(len({cells[row] for row in rows}) > 1 for _, rows in self.parts):
                table.record_decision("date column", table.get_column_name(column), "its values")
                options = TimeOptions(date_format=source.use_option("date_format"))
                seconds = times.seconds + parse_seconds(table, [column], options).seconds
                seconds += SECONDS_PER_DAY * (seconds < seconds[0])  # An end after midnight.
                options = TimeOptions(time_zone=source.use_option("time_zone"))
                return apply_time_zone(table, seconds, None, options, are_segments)
        return times

    def build_annotations(self, times: Times) -> list[Annotation]:
        if has_clock_times := not (times.unit or times.is_date or self.layout.signature):
            self.source.use_option("time_zone")
        for builder, _ in self.parts:
            builder.fields["has_clock_times"] = has_clock_times
            builder.set_clock(times)
        return [self.layout.finish(builder, self.table, rows) for builder, rows in self.parts]
