"""Public sample files of each tool, compared with the values in their ``expected.json``."""

import json
from collections import Counter

import pytest

from actsure.core.options import LabelOptions
from actsure.errors import InputError
from actsure.io.annotations.reader import read_annotations
from actsure.io.annotations.writer import write_annotations

EXPECTED_ERRORS = {
    "01-1-activityAnnotation.txt": "no known origin",
    "02-1-activityAnnotation.txt": "no known origin",
    "EPIC_100_test_timestamps.cut.csv": "no label column",
    "for_images_project.xml": "no tags",
    "for_video_tracks.xml": "no tags",
}
# Offsets from (start, end) to the inclusive frame numbers of each format.
FRAME_OFFSETS = {
    "50salads": (1, 0),
    "breakfast": (1, 0),
    "label_studio": (1, 0),
    "cvat": (0, -1),
    "onehot_csv": (0, -1),
}
FORMATS_IN_SECONDS = ["activitynet", "audacity", "epic_kitchens", "via3", "elan_eaf", "elan_tab"]
FORMAT_NAMES = [
    *FRAME_OFFSETS,
    *FORMATS_IN_SECONDS,
    "boris_aggregated",
    "boris_project",
    "boris_tabular",
]


def iterate_samples(shared, format_name):
    root = shared / "formats" / format_name
    for name, expected in json.loads((root / "expected.json").read_text())["files"].items():
        if name in EXPECTED_ERRORS:
            with pytest.raises(InputError, match=EXPECTED_ERRORS[name]):
                read_annotations(root / name)
        else:
            unit = "seconds" if expected.get("unit") == "time_column_units" else None
            yield read_annotations(root / name, LabelOptions(time_unit=unit)), expected


def check_track(annotation, track, expected, format_name):
    spans = [
        segment
        for segment in (*annotation.segments, *annotation.unlabelled)
        if track in (None, segment.track)
    ]
    has_no_labels = expected["labels"] == [""]
    rows = sorted(
        (segment.start, segment.end, "" if has_no_labels else segment.label) for segment in spans
    )
    totals = next(value for key, value in expected.items() if key.startswith("total_"))
    scale, (start_offset, end_offset) = 1, (0, 0)
    if "total_frames" in expected:
        scale, (start_offset, end_offset) = annotation.rate or 1, FRAME_OFFSETS[format_name]
    elif "total_epoch_milliseconds" in expected:
        scale = 1000
    counts, durations = Counter(), Counter()
    for label, count in expected["count_per_label"].items():
        counts[label.strip()] += count
        durations[label.strip()] += totals[label]
    assert Counter(label for *_, label in rows) == counts
    for label, total in durations.items():
        duration = sum(end - start for start, end, other in rows if other == label)
        assert duration * scale == pytest.approx(total, abs=2e-3)
    expected_rows = [*expected["first_three"], *([expected["last"]] if rows else [])]
    for (start, end, _), expected_row in zip(rows[:3] + rows[-1:], expected_rows, strict=True):
        assert [start * scale + start_offset, end * scale + end_offset] == pytest.approx(
            expected_row[:2], abs=1e-3
        )
    points = Counter(point.label for point in annotation.points if track in (None, point.track))
    assert points == expected.get("point_events", {}).get("count_per_label", {})


def check_recording(annotation, expected, format_name):
    if "n_segments" in expected:
        check_track(annotation, None, expected, format_name)
        return
    tracks = expected.get("subjects", expected.get("tiers", expected))
    for track, expected_track in tracks.items():
        check_track(
            annotation, track.replace("No focal subject", "actions"), expected_track, format_name
        )
    unclosed = expected.get("unpaired_state_starts", [])
    for problem, (_, label, start) in zip(annotation.diagnostics.problems, unclosed, strict=True):
        assert f"'{label}'" in problem
        assert f"starts at {start}" in problem


@pytest.mark.parametrize("format_name", FORMAT_NAMES)
def test_samples_read_as_expected(shared, format_name):
    for annotations, expected in iterate_samples(shared, format_name):
        recordings = expected.get("observations", expected.get("videos"))
        if recordings is None:
            (annotation,) = annotations
            check_recording(annotation, expected, format_name)
            continue
        by_name = {
            annotation.media[0] if format_name == "via3" else annotation.recording: annotation
            for annotation in annotations
        }
        assert by_name.keys() == recordings.keys()
        for name, expected_recording in recordings.items():
            check_recording(by_name[name], expected_recording, format_name)


@pytest.mark.parametrize("format_name", FORMAT_NAMES)
def test_samples_round_trip_through_segment_table(shared, format_name, tmp_path):
    for annotations, _ in iterate_samples(shared, format_name):
        valid_annotations = [
            annotation.to_seconds(25)
            for annotation in annotations
            if annotation.segments and not annotation.diagnostics.problems
        ]
        if valid_annotations:
            (path,) = write_annotations(valid_annotations, tmp_path, "table")
            for expected, actual in zip(valid_annotations, read_annotations(path), strict=True):
                assert actual.recording == expected.recording
                assert Counter(actual.segments) == Counter(expected.segments)
                assert Counter(actual.points) == Counter(expected.points)


def test_caltech_streams_agree_with_their_table(shared):
    root = shared / "data" / "rats"
    for table in read_annotations(root / "behaviour.csv"):
        (streams,) = read_annotations(root / "labels" / f"{table.recording}_annot.txt")
        segments = [segment for segment in streams.to_seconds(30).segments if segment.track == "S1"]
        starts = [segment.start for segment in segments if segment.label != "base"]
        assert starts == pytest.approx([segment.start for segment in table.segments], abs=1e-4)
