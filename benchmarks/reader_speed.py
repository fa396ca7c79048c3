"""CPU time and peak memory of each file reader, on a usual file and on one ten times as long.

    python benchmarks/reader_speed.py [sensor|labels|pose|limits] [--baseline OTHER_CHECKOUT/src]

Linear growth gives ratios of at most about 10. Each file is read in a forked process (POSIX).
"""

import argparse
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from measurement import get_peak_megabytes

from actsure.errors import InputError
from actsure.io.annotations.reader import read_annotations
from actsure.io.annotations.writer import write_annotations
from actsure.io.pose.reader import read_pose
from actsure.io.tables.reader import read_table
from actsure.modalities.sensor.features import extract_sensor_features

sys.path.append(str(Path(__file__).parents[1] / "tests"))

SCALES = (1, 10)
READERS = {
    "table": lambda path: read_table(path).parse_numbers(1),
    "sensor": lambda path: extract_sensor_features(path, fps=50),
    "labels": read_annotations,
    "pose": read_pose,
}


def write_with_header(path, block, frame, **options):
    path.write_text(block + frame.to_csv(index=False, float_format="%.3f", **options))


def write_sensor_files(directory, row_count):
    rows = np.arange(row_count)
    signals = pd.DataFrame(
        np.random.default_rng(0).normal(size=(row_count, 6)), columns=[*"abcdef"]
    )
    dates = pd.Timestamp("2024-03-25") + pd.to_timedelta(rows * 20, "ms")
    timed, counted = signals.assign(time=rows / 50), signals.assign(PacketCounter=rows % 2**16)
    actigraph = "- Data File Created By ActiGraph date format d/M/yyyy at 50 Hz\nStart Time "
    actigraph += f"00:00:00\nStart Date 25/3/2024\n{'-' * 50}\n"
    write_with_header(directory / "sensor seconds.csv", "", timed)
    write_with_header(directory / "sensor untimed.csv", "", signals)
    write_with_header(directory / "sensor comma.csv", "", timed, sep=";", decimal=",")
    write_with_header(directory / "sensor dates.csv", "", signals.assign(time=dates))
    write_with_header(directory / "sensor actigraph.csv", actigraph, signals)
    write_with_header(directory / "sensor opensim.mot", "endheader\n", timed, sep="\t")
    xsens = counted.iloc[:, ::-1]
    write_with_header(directory / "sensor xsens.txt", "// Update Rate: 50Hz\n", xsens, sep="\t")
    timed.to_parquet(directory / "sensor parquet.parquet")
    timed[: row_count // 30].to_excel(directory / "sensor workbook.xlsx", index=False)


def write_label_files(directory, row_count):
    from support import tool_files

    starts = np.arange(row_count) * 2.0
    labels = np.resize(["groom", "rear", "walk"], row_count)
    table = pd.DataFrame({"label": labels, "start": starts, "end": starts + 1.5})
    write_with_header(directory / "table text.csv", "", table)
    write_with_header(directory / "labels intervals.csv", "", table)
    dates = {name: pd.to_datetime(table[name] + 1.7e9, unit="s") for name in ("start", "end")}
    write_with_header(directory / "labels dates.csv", "", table.assign(**dates))
    table.to_excel(directory / "labels workbook.xlsx", index=False)
    annotations = read_annotations(directory / "labels intervals.csv")
    suffixes = {"boris": "boris", "elan": "eaf", "labelstudio": "json", "audacity": "txt"}
    for name, suffix in (suffixes | {"frames": "txt", "onehot": "csv"}).items():
        write_annotations(annotations, directory / f"labels {name}.{suffix}", name, fps=10)

    (directory / "labels labelstudio.config.xml").unlink()
    boris = table.set_axis(["Behavior", "Start (s)", "Stop (s)"], axis=1)
    write_with_header(directory / "labels boris export.csv", "", boris.assign(observation_id="a"))
    for name, (file_name, make_content) in tool_files.EXPORTS.items():
        content = make_content(row_count)
        path = directory / f"labels {name} {file_name}"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    segments = [{"label": b, "segment": [s, s + 1.5]} for b, s in zip(labels, starts, strict=True)]
    document = {"database": {"a": {"duration": 2 * row_count, "annotations": segments}}}
    (directory / "labels activitynet.json").write_text(json.dumps(document))


def write_pose_files(directory, frame_count):
    from support import pose_files, pose_formats

    tracks = {"rat": pose_files.make_random_walk(0, frame_count)}
    pose_files.write_deeplabcut(directory / "pose deeplabcut.csv", tracks)
    frame = pose_files.make_deeplabcut_frame(tracks)
    pose_files.write_fixed_store(directory / "pose deeplabcut hdf5.h5", frame)
    pose_files.write_sleap_hdf5(directory / "pose sleap hdf5.h5", tracks)
    pose_files.write_sleap_csv(directory / "pose sleap.csv", tracks)
    for name, (write, keypoint_count) in pose_formats.POSE_WRITERS.items():
        path = write(directory, pose_formats.make_body_points(frame_count, keypoint_count))
        path.rename(directory / f"pose {name}{path.suffix}")


WRITERS = (
    ("sensor", write_sensor_files, 15_000),
    ("labels", write_label_files, 500),
    ("pose", write_pose_files, 1_000),
)


def measure_reader(path, connection):
    """Send the least CPU seconds of three reads and the added peak megabytes, or None."""
    start_megabytes, durations = get_peak_megabytes(), []
    try:
        for _ in range(3):
            start = time.process_time()
            READERS[path.name.split()[0]](path)
            durations.append(time.process_time() - start)
            if len(durations) == 1:
                megabytes = get_peak_megabytes() - start_megabytes
        connection.send((min(durations), megabytes))
    except InputError:
        connection.send(None)


def measure_directory(directory):
    context, results = multiprocessing.get_context("fork"), {}
    for path in sorted(Path(directory).glob("*/*"), key=lambda path: (path.name, path.parent)):
        if path.name.split()[0] in READERS:
            receiver, sender = context.Pipe(duplex=False)
            process = context.Process(target=measure_reader, args=(path, sender))
            process.start()
            sender.close()
            results.setdefault(path.stem, []).append(receiver.recv())
            process.join()
    return results


def run_measurement(directory, source=None):
    command = [sys.executable, __file__, "--measure", directory]
    environment = os.environ | ({"PYTHONPATH": source} if source else {})
    return json.loads(subprocess.check_output(command, env=environment))


def time_refusals(directory):
    """Print the CPU time until each file is refused. Files past a byte limit are sparse."""
    rows = "time,nose_x,nose_y\n" + "0.5,1.5,2.5\n" * 1_200_000
    sizes = {"labels 2 GiB.csv": 2**31, "labels 512 MiB.json": 2**29, "sensor 8 GiB.csv": 2**33}
    for name, size in (sizes | {"pose 8 GiB.csv": 2**33}).items():
        (directory / name).write_text(rows)
        os.truncate(directory / name, size + 1)
    (directory / "labels nesting.json").write_text("[" * 10**6)
    (directory / "sensor columns.csv").write_text(("1," * 20_000 + "1\n") * 20)
    (directory / "sensor cells.csv").write_text("a," * 9_999 + "a\n" + "1,1\n" * 30_000)
    cells = pd.DataFrame(np.zeros((2_600_000, 100), bool))
    cells.rename(columns=str).to_parquet(directory / "sensor parquet cells.parquet")
    for path in sorted(directory.iterdir()):
        start = time.process_time()
        try:
            READERS[path.name.split()[0]](path)
        except InputError as error:
            message = str(error).replace(str(path), "")[:70]
            print(f"{path.stem:24}{time.process_time() - start:6.2f} s {message}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kind", nargs="?", choices=[*(kind for kind, *_ in WRITERS), "limits"])
    parser.add_argument("--baseline", help="The src directory of a version to compare with.")
    parser.add_argument("--measure", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.measure:
        print(json.dumps(measure_directory(arguments.measure)))
        return
    with tempfile.TemporaryDirectory() as root:
        if arguments.kind == "limits":
            time_refusals(Path(root))
            return
        for scale in SCALES:
            (directory := Path(root, str(scale))).mkdir()
            for kind, write_files, row_count in WRITERS:
                if arguments.kind in (None, kind):
                    write_files(directory, row_count * scale)
        results = run_measurement(root)
        baseline = arguments.baseline and run_measurement(root, arguments.baseline)
    print(f"{'Reader':32}{'ms':>8}{'ms x10':>8}{'ratio':>7}{'MB':>6}{'MB x10':>8}  time / baseline")
    for name, (small, large) in results.items():
        if not (small and large):
            print(f"{name:32} rejected")
            continue
        pairs = zip((small, large), (baseline or {}).get(name, ()), strict=False)
        ratios = "  ".join(f"{new[0] / old[0]:.2f}" for new, old in pairs if old)
        print(
            f"{name:32}{small[0] * 1e3:8.1f}{large[0] * 1e3:8.1f}{large[0] / small[0]:7.1f}"
            f"{small[1]:6.0f}{large[1]:8.0f}  {ratios}"
        )


if __name__ == "__main__":
    main()
