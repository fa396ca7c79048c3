"""A corrupted file must either be read or raise ``InputError``.

``ACTSURE_FUZZ`` sets the number of examples per file type.
"""

import gzip
import json
import os
import shutil
from contextlib import suppress
from random import Random

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import pose_files, pose_formats, reviews, synthetic_datasets, tool_files
from support.corruption import corrupt_file

import actsure
from actsure import Features, InputError
from actsure.core.options import LabelOptions
from actsure.dataset.conversion import convert_annotations
from actsure.dataset.labels.checked import read_checked_labels
from actsure.io.annotations.reader import FORMAT_NAMES
from actsure.io.annotations.writer import WRITERS
from actsure.review import views
from actsure.review.media import PreviewProvider
from actsure.review.outputs import update_tables
from actsure.review.span_view import build_span_view
from actsure.review.state import Review
from actsure.storage.features import write_features

ANNOTATION_TEXTS = [
    "recording,track,label,start,end,confidence,split,fps\nm1,A,a,0,1.5,0.5,train,10\nm1,B,b,2,3,,,\n",
    "label;onset (ms);duration\na;100;2,5\nb;300;400\n",
    "label,start,end\na,2024-03-25 10:00:00,2024-03-25 10:00:03\n"
    "b,25.3.2024 10:00:03,2024-03-25 10:00:09\n",
    "A\t\t120\t900\t780\tx\nB\t\t1000\t5000\t4000\ty\n",
    "0.5\t1.5\ta\n\\\t100\t200\n2\t3\tb\n",
    "1-30 a\n31-40 b\n",
    ",a,b\n0,1,0\n1,0,1\n2,-1,0\n",
    "Frame\tPhase\n0\ta\n25\ta\n50\tb\n",
    "time,label\n0.0,a\n0.1,a\n0.2,b\n",
    "a\na\nb\nb\n",
    "### Frame level recognition: ###\na a b b",
    "Caltech Behavior Annotator - Annotation File\n\nConfiguration file:\na a\n\n"
    "S1:\tstart\tend\ttype\n-----\n1\t30\ta\n31\t40\tb\n",
    *(tool_files.AGGREGATED, tool_files.TABULAR, tool_files.ELAN, tool_files.VIA_EXPORT),
    tool_files.CVAT,
    *map(json.dumps, (tool_files.BORIS, tool_files.VIA, tool_files.ACTIVITYNET)),
    json.dumps([tool_files.TIMELINE]),
]
SENSOR_TEXTS = [
    "time,x,y\n" + "".join(f"{index / 10},{index % 3},{index * 1.5}\n" for index in range(8)),
    "Logger 7\n\nt;x\nms;g\n"
    + "".join(f"{index * 20};{index},5\n" for index in range(8))
    + "Total;3\n",
    "date,time,x\n" + "".join(f"2024-03-25,23:59:5{index},{index}\n" for index in range(8)),
    "x,y,label\n" + "".join(f"{index % 3},{index},a\n" for index in range(8)),
    "Devices\n20\n,,A\nFrame,Sub Frame,F\n,,N\n1,0,1\n1,1,3\n2,0,2\n2,1,5\n\n"
    "Joints\n10\n,,B\nFrame,Sub Frame,R\n,,deg\n1,0,4\n2,0,3\n\0\0\0\0",
    "- Data File Created By ActiGraph date format d/M/yyyy at 10 Hz\nStart Time 00:00:00\n"
    f"Start Date 25/3/2024\n{'-' * 50}\n1,2,3\n3,1,2\n2,2,1\n",
]


def write_annotation_files(directory):
    table = pd.DataFrame({"label": ["a", "b"], "start": [0, 1.5], "end": [1, 4]})
    table.to_excel(directory / "m1.xlsx")
    table.to_parquet(directory / "m1.parquet")
    (directory / "m1.gz").write_bytes(gzip.compress(json.dumps(tool_files.BORIS).encode()))
    for index, text in enumerate(ANNOTATION_TEXTS):
        synthetic_datasets.write_file(directory / f"{index}/m1.txt", text)
    for name, (file_name, make_content) in tool_files.EXPORTS.items():
        content = make_content(2)
        (directory / name).mkdir()
        path = directory / name / file_name
        path.write_bytes(content.encode() if isinstance(content, str) else content)


def load_annotations(path, random):
    input_format = random.choice([None] * 60 + list(FORMAT_NAMES))
    options = {"format": input_format, "time_unit": random.choice([None] * 6 + ["frames", "ms"])}
    with suppress(InputError):
        output_format = random.choice(list(WRITERS))
        convert_annotations(
            path, path.parent / "out", output_format, 10, LabelOptions(**options), True
        )
    data = {"m1": Features(np.zeros((60, 1)), 10)}
    actsure.load_dataset(data, {"m1": path}, trim="end", gaps="background", **options)


def write_pose_files(directory):
    animals = {
        name: pose_files.make_random_walk(index, 6).round() for index, name in enumerate("ab")
    }
    frame = pose_files.make_deeplabcut_frame(animals, landmarks={"feeder": animals["a"][:, 0]})
    frame.to_csv(directory / "several.csv")
    pose_files.write_deeplabcut(directory / "one.csv", {None: animals["a"]})
    pose_files.write_fixed_store(directory / "fixed.h5", frame)
    pose_files.write_table_store(directory / "table.h5", frame)
    pose_files.write_sleap_hdf5(directory / "sleap.h5", animals)
    pose_files.write_sleap_csv(directory / "sleap.csv", animals)
    for name, (write, keypoint_count) in pose_formats.POSE_WRITERS.items():
        (directory / name).mkdir()
        write(directory / name, pose_formats.make_body_points(4, keypoint_count))


def write_sensor_files(directory):
    for index, text in enumerate(SENSOR_TEXTS):
        synthetic_datasets.write_file(directory / f"{index}.csv", text)
    table = pd.read_csv(directory / "0.csv")
    table.to_excel(directory / "m.xlsx")
    table.to_parquet(directory / "m.parquet")


def write_array_files(directory):
    values = synthetic_datasets.make_recording(12, 0)[0]
    np.save(directory / "bare.npy", values)
    np.savez_compressed(directory / "timed.npz", values=values, time=np.arange(12) / 10)
    features = Features(values, 10, columns=tuple("abcde"), missing=values[:, 0] > 1, epoch=1e9)
    write_features(features, directory / "extracted.npz")


def load_recording(path, random):
    options = {"fps": random.choice([10, 10, None]), "channel_axis": 1}
    for features in actsure.extract_features(path, **options).values():
        assert np.isfinite(features.values).all() and np.isfinite(features.grid.times).all()
        assert features.missing is None or features.missing.shape == features.values.shape[:1]


def write_run_files(directory):
    review = Review(reviews.write_output_directory(directory, ["r0"], to="audacity"))
    reviews.submit_decision(review, "cut", 8, 11)
    reviews.submit_decision(review, None, 1, 2)
    return [*review.directory.glob("*.json*"), *review.directory.glob("frames/*/*")]


def load_run(path, random):
    directory = next(parent for parent in path.parents if parent.name == "out")
    copy_directory = shutil.copytree(directory, directory.with_name("copy"), dirs_exist_ok=True)
    with suppress(InputError):
        read_checked_labels(copy_directory / "corrections.jsonl")
    review = Review(copy_directory)
    views.build_state_view(review)
    for span in review.rank_spans(1):
        build_span_view(review, span)
        PreviewProvider(copy_directory, review.run).describe_span(
            span.recording, span.start, span.end
        )
    update_tables(review)


FILE_TYPES = {
    "annotations": (write_annotation_files, load_annotations),
    "poses": (write_pose_files, load_recording),
    "sensors": (write_sensor_files, load_recording),
    "arrays": (write_array_files, load_recording),
    "runs": (write_run_files, load_run),
}


def create_samples(file_type, directory):
    paths = FILE_TYPES[file_type][0](directory) or filter(
        lambda path: path.is_file(), directory.rglob("*")
    )
    return {path: path.read_bytes() for path in sorted(paths)}


def load_corrupted_sample(file_type, originals, random):
    path = random.choice(list(originals))
    path.write_bytes(corrupt_file(originals[path], random))
    try:
        with suppress(InputError):
            FILE_TYPES[file_type][1](path, random)
    finally:
        path.write_bytes(originals[path])


@pytest.mark.parametrize("file_type", FILE_TYPES)
def test_corrupted_file_is_read_or_rejected(tmp_path, file_type):
    originals = create_samples(file_type, tmp_path)

    @settings(max_examples=int(os.environ.get("ACTSURE_FUZZ", 60)))
    @given(st.integers(0, 2**32))
    def check_seed(seed):
        load_corrupted_sample(file_type, originals, Random(seed))

    check_seed()
