import json

import pytest

from actsure.core.options import LabelOptions
from actsure.io.annotations.reader import read_annotations


@pytest.fixture
def read_content(tmp_path):
    """A function that writes text, bytes or JSON to a file and reads its annotations."""

    def write_and_read(content, name="m1.txt", **options):
        if not isinstance(content, str | bytes):
            content = json.dumps(content)
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read_annotations(tmp_path / name, LabelOptions(**options))

    return write_and_read


@pytest.fixture(scope="session")
def list_segments():
    """A function that lists an annotation's segments in time order, optionally with tracks."""

    def get_sorted_rows(annotation, with_tracks=False):
        rows = sorted(
            (segment.start, segment.end, segment.label, segment.track)
            for segment in annotation.segments
        )
        return [(label, start, end, track)[: 3 + with_tracks] for start, end, label, track in rows]

    return get_sorted_rows
