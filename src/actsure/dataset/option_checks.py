"""Detection of options that cannot apply to the inputs, so that none is silently ignored."""

import math
from collections.abc import Sequence
from dataclasses import asdict

from actsure.core.dataset import Recording
from actsure.core.options import (
    LABEL_ONLY_NAMES,
    SCORE_ONLY_NAMES,
    DataOptions,
    LabelOptions,
    ReadOptions,
    ScoreOptions,
    describe_unused_options,
    format_flag,
)
from actsure.dataset.arguments import index_by_name, is_data_frame, is_path
from actsure.dataset.labels.loader import is_frame_labels
from actsure.dataset.scores import COLUMN_OPTIONS
from actsure.errors import Diagnostics, format_names

_OPTION_SCOPES = {
    "time_column": "sensor tables",
    "sensor_time_unit": "sensor tables",
    "channels": "sensor tables",
    "vertical_axis": "poses",
    "keypoint_map": "poses",
    "encoder": "videos",
    "close_up": "videos",
}
_DATE_SUBJECTS = ("time zone", "time origin", "date order")


def find_unused_read_options(
    recordings: Sequence[Recording], options: ReadOptions, *, labels_use_fps: bool = False
) -> list[str]:
    """Return a problem for each option that applies to no recording and agrees with none."""
    if not recordings:
        return []
    streams = [stream for recording in recordings for stream in recording.streams.values()]
    applicable_names = {name for stream in streams for name in stream.modality.option_names}
    unused_scopes = {
        name: scope
        for name, scope in _OPTION_SCOPES.items()
        if getattr(options, name) and name not in applicable_names
    }
    if options.channel_axis == 0 and not any(stream.is_bare_array for stream in streams):
        unused_scopes = {"channel_axis": "arrays without times", **unused_scopes}
    problems = [
        f"{format_flag(name)} is for {scope}, and there are none here. Leave it out."
        for name, scope in unused_scopes.items()
    ]
    # Extracted features have no frame rate, so fps cannot contradict them.
    # A table without times has already been checked against it, and may skip frames.
    frame_rates = [
        None if s.input_format.recipe.details.get("timed") is False else s.clock.frame_rate
        for s in streams
    ]
    fps = options.fps
    if (
        fps
        and not labels_use_fps
        and all(rate and not math.isclose(rate, fps, rel_tol=0.01) for rate in frame_rates)
    ):
        problems.append(
            f"--fps is {fps:g}, but every recording states its own rate, such as "
            f"{frame_rates[0]:.5g} Hz in {recordings[0].stream.location}. Leave --fps out. If that "
            "rate is wrong, correct the file's timestamps."
        )
    return problems


def _withdraw_label_problem(flag: str, diagnostics: Diagnostics) -> None:
    """Remove the label reader's report that ``flag`` is unused, since another input used it."""
    prefix = f"{flag} does not apply"
    diagnostics.problems[:] = [p for p in diagnostics.problems if not p.startswith(prefix)]


def check_date_options(
    recordings: Sequence[Recording], options: ReadOptions, diagnostics: Diagnostics
) -> None:
    """Report each option for dates, if neither a recording nor a label has any."""
    clocks = (stream.clock for recording in recordings for stream in recording.streams.values())
    has_dates = any(clock.epoch is not None for clock in clocks) or any(
        decision.subject in _DATE_SUBJECTS for decision in diagnostics.decisions
    )
    for flag in (format_flag(n) for n in ("date_format", "time_zone") if getattr(options, n)):
        _withdraw_label_problem(flag, diagnostics)
        if recordings and not (has_dates or diagnostics.problems):
            diagnostics.problems.append(
                f"{flag} is for dates, and no recording or label has any. Leave it out."
            )


def check_column_options(options: ScoreOptions, diagnostics: Diagnostics) -> None:
    """Report each column option that no table used. One table is enough, even if others lack it."""
    for name in COLUMN_OPTIONS:
        flag, value = format_flag(name), getattr(options, name)
        if any(decision.evidence == flag for decision in diagnostics.decisions):
            _withdraw_label_problem(flag, diagnostics)
        elif value and not any(flag in problem for problem in diagnostics.problems):
            diagnostics.problems.append(
                f"{flag} is '{value}', but no table of labels, scores or groups has that column. "
                "Correct it, or leave it out."
            )


def find_unused_target_options(labels: object, scores: object, options: DataOptions) -> list[str]:
    """Return a problem for each option of ``labels`` or ``scores`` that cannot apply to them."""
    names = options.specified_names
    if labels is None:
        problems = describe_unused_options(names & LABEL_ONLY_NAMES, "--labels")
    else:
        problems = _find_unused_file_options(labels, options.label_options)
    if scores is None:
        problems += describe_unused_options(names & SCORE_ONLY_NAMES, "--scores")
    return problems


def _find_unused_file_options(labels: object, options: LabelOptions) -> list[str]:
    """Return a problem if options for annotation files are given with labels in memory."""
    items = [] if is_frame_labels(labels) else [item for _, item in index_by_name(labels)]
    file_names = LABEL_ONLY_NAMES - {"trim", "label_fps", "labelled_spans", "rater"}
    names = [name for name, value in asdict(options).items() if value and name in file_names]
    if not names or any(is_path(item) or is_data_frame(item) for item in items):
        return []
    flags = format_names(map(format_flag, names))
    return [f"No annotation file or table is given, so {flags} cannot apply. Leave it out."]
