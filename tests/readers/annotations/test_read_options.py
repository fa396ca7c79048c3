"""Validation of read options that apply to none of the annotation files."""

import pytest
from support import synthetic_datasets

import actsure


@pytest.mark.parametrize(
    ("options", "expected_option"),
    [({"time_unit": "ms"}, "--time-unit"), ({"label_column": "verb"}, "--label-column")],
)
def test_option_is_rejected_unless_some_file_uses_it(tmp_path, options, expected_option):
    frame_labels = synthetic_datasets.write_lines(tmp_path / "a.txt", ["cut", "mix"] * 50)
    table = synthetic_datasets.write_file(tmp_path / "b.csv", "start,end,verb\n0,10,cut\n")
    with pytest.raises(actsure.InputError, match=f"{expected_option} does not apply"):
        actsure.load_dataset(synthetic_datasets.make_arrays("a"), frame_labels, **options)
    labels = [frame_labels, table]
    dataset = actsure.load_dataset(
        synthetic_datasets.make_arrays("a", "b"), labels, gaps="background", **options
    )
    assert list(dataset.names) == ["a", "b"]


def test_time_unit_that_agrees_with_the_file_is_accepted(tmp_path):
    frame_labels = synthetic_datasets.write_lines(tmp_path / "a.txt", ["cut", "mix"] * 50)
    dataset = actsure.load_dataset(
        synthetic_datasets.make_arrays("a"), frame_labels, time_unit="frames"
    )
    assert synthetic_datasets.get_frame_labels(dataset, "a") == ["cut", "mix"] * 50
