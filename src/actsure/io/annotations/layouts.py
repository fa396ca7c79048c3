"""Declarations of tools' tabular exports.

Each is one of three shapes, told by its columns: intervals (start, and end or duration), an event
log (time and status), or a row for each frame. To read another tool, add a `Layout`.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass

from actsure.core.annotation import Annotation
from actsure.io.annotations.boris import finish_boris_export
from actsure.io.annotations.builder import AnnotationBuilder
from actsure.io.annotations.columns import RATER_NAMES
from actsure.io.annotations.elan import parse_media_link
from actsure.io.media import get_media_name, is_file_name
from actsure.io.subjects import SUBJECT_NAMES
from actsure.io.tables.table import Table

ELAN_MEDIA_LINE = re.compile(r"#(.+?) -- offset: (-?\d+)")
_SIMBA_FEATURES = "lowprob.*|.*(inzone|facing)"

type Names = tuple[str, ...]


@dataclass(frozen=True)
class Layout:
    """A tool's columns. Without a declaration, a role is found by its usual names.

    Attributes
    ----------
    signature
        Patterns that must each match a whole normalised name in the header. Without any, the
        layout is used only if ``--format`` names it.
    unit
        That of plain numbers in the time columns.
    start, end, duration, time, status, label, recording, track
        The role's column names, in order of preference.
    non_labels
        A pattern for the names of 0/1 columns that are not labels, although they follow the
        measurements. If it is ``None``, a table with measurements needs ``--label-column``.
    has_track_columns
        Whether each column without a role is a track, in which an empty cell is a gap.
    finish
        Builds a recording's annotation from its builder, the table and its row indices.
    """

    name: str
    signature: Names = ()
    unit: str | None = None
    start: Names = ()
    end: Names = ()
    duration: Names = ()
    time: Names = ()
    status: Names = ()
    label: Names = ()
    recording: Names = ()
    track: Names = ()
    non_labels: str | None = None
    has_track_columns: bool = False
    finish: Callable[[AnnotationBuilder, Table, list[int]], Annotation] = lambda b, *_: b.build()


def _finish_elan(builder: AnnotationBuilder, table: Table, _: list[int]) -> Annotation:
    builder.label_valueless_tracks()
    for match in filter(None, (ELAN_MEDIA_LINE.match(row[0]) for row in table.preamble[:1])):
        if is_file_name(name := parse_media_link(match[1])):
            builder.fields["media"] = (name,)
        if int(match[2]):
            builder.add_note(
                f"the media has an offset of {match[2]} ms, and the export does not specify "
                "whether its times include that. The .eaf file is unambiguous."
            )
    return builder.build()


def _finish_ethovision(builder: AnnotationBuilder, table: Table, _: list[int]) -> Annotation:
    # The header lists independent variables. Its own 'Subject' is only a number in the arena.
    names = [name + suffix for name in SUBJECT_NAMES if name != "subject" for suffix in ("", "id")]
    subject, video = table.get_metadata(*names), table.get_metadata("Video file")
    subjects, media = (subject,) if subject else (), (get_media_name(video),) if video else ()
    return builder.build(subjects=subjects, media=media, rater=table.get_metadata(*RATER_NAMES))


TABLE = Layout("table")
THUMOS = Layout("thumos")
ELAN = Layout(
    "elan",
    ("begintime(msec|ssmsec|hhmmssms|pal|ntsc).*",),
    has_track_columns=True,
    finish=_finish_elan,
)
LAYOUTS = (
    Layout(
        "boris",
        ("behavior", "starts|time", "stops|status|behaviortype", "observationid|subject"),
        "seconds",
        start=("Start (s)",),
        end=("Stop (s)",),
        time=("Time",),
        status=("Behavior type", "Status"),
        label=("Behavior",),
        recording=("Observation id",),
        track=("Subject",),
        finish=finish_boris_export,
    ),
    ELAN,
    Layout(
        "ethovision",
        ("trialtime", "recordingtime"),
        "seconds",
        # The video starts with the trial. Recording time starts later, with the track.
        time=("Trial time",),
        status=("Event",),
        label=("Behavior",),
        track=("Subject",),
        finish=_finish_ethovision,
    ),
    Layout(
        "observer",
        ("timerelative(sf|hmsf?)", "eventtype"),
        "seconds",
        time=("Time_Relative_sf", "Time_Relative_hmsf", "Time_Relative_hms"),
        duration=("Duration_sf",),
        status=("Event_Type",),
        label=("Behavior",),
        recording=("Observation",),
    ),
    Layout("datavyu", ("(cell)?ordinal", "onset", "offset"), "ms", track=("column",)),
    Layout("datavyu", (".+ordinal", ".+onset", ".+offset"), "ms"),
    Layout("moseq", ("syllable", "centroidx|heading|latentstate0"), label=("syllable",)),
    Layout("simba", (".+x", ".+y", r"(.+\d|nose|.*base|center)p"), non_labels=_SIMBA_FEATURES),
    Layout("solomon", unit="seconds", has_track_columns=True),
    THUMOS,
)
