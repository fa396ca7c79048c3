"""The review server's authentication, request validation and media endpoints."""

import io
import shutil
import struct
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from starlette.testclient import TestClient
from support import reviews, synthetic_datasets

from actsure.api.labelling import open_labelling
from actsure.core.options import ReadOptions
from actsure.io.video import write_video
from actsure.report.predictions import Predictions
from actsure.review.media import PreviewProvider
from actsure.review.server import PageServer
from actsure.review.state import Review
from actsure.storage.results import read_run, write_run

WINDOW = {"recording": "r0", "start": 8, "end": 9}
FRAMES = {"recording": "r0", "first": 80, "count": 10}


def create_client(directory, *media):
    server = PageServer(Review(directory, media), media)
    return TestClient(server.app, f"http://127.0.0.1:8000/{server.token}/")


def save_prediction(tmp_path, source):
    prediction = replace(reviews.make_reviewable_prediction(tmp_path / "data"), source=str(source))
    Predictions([prediction]).save(tmp_path / "out")
    return tmp_path / "out"


def write_grey_ramp_video(path):
    """Frame n has the grey value n."""
    write_video(
        path, (np.full((32, 64, 3), frame_index, np.uint8) for frame_index in range(200)), 10
    )
    return path


def write_pose_file(path):
    header = [
        "scorer" + ",s" * 6,
        "bodyparts" + ",tail" * 3 + ",nose" * 3,
        "coords" + ",x,y,likelihood" * 2,
    ]
    return synthetic_datasets.write_lines(
        path,
        [
            *header,
            *(
                f"{frame_index},{frame_index},5,1,{frame_index + 9},7,0.9"
                for frame_index in range(200)
            ),
        ],
    )


@pytest.fixture
def directory(tmp_path):
    return reviews.write_output_directory(tmp_path)


def test_other_hosts_origins_and_tokens_are_rejected(directory):
    client = create_client(directory)
    page = client.get("")
    assert (
        page.status_code == 200 and "default-src 'self'" in page.headers["content-security-policy"]
    )
    assert client.get("api/state", headers={"host": "localhost:9000"}).status_code == 200
    for headers in (
        {"host": "rebound.invalid:8000"},
        {"host": "127.0.0.1.rebound.invalid"},
        {"origin": "http://127.0.0.1:8001"},
        {"origin": "null"},
    ):
        assert client.get("api/state", headers=headers).status_code == 403
        assert client.post("api/undo", headers=headers).status_code == 403
    for path in ("", "api/state", "wrong/api/state", "%C3%A9/"):
        assert client.get(f"http://127.0.0.1:8000/{path}").status_code == 403
    for path in ("run.json", "server.py", "..%2Fserver.py", "%2E%2E/data/r0.npy"):
        assert client.get(path).status_code == 404
    assert client.get("api/media", params=WINDOW | {"recording": "../data/r0"}).json().keys() == {
        "missing"
    }


def test_invalid_requests_save_nothing(directory):
    client = create_client(directory)
    version = client.get("api/state").json()["version"]
    span = {"label": "cut", "start": 1, "end": 2}
    valid_body = {
        "id": "a",
        "tab": "t",
        "base_version": version,
        "recording": "r0",
        "track": "actions",
    }
    valid_body |= {"displayed_span": [1, 2], "spans": [span]}
    spans = [{"end": 0}, {"start": 50, "end": 60}, {"label": ""}, {"label": " "}, {"label": "a\0"}]
    changes = [
        {"recording": "x"},
        {"track": 1},
        {"spans": []},
        *({"spans": [span | span_change]} for span_change in spans),
    ]
    for change in changes:
        assert client.post("api/decide", json=valid_body | change).status_code == 400, change
    assert client.post("api/decide", content=b"[" * 10**5).status_code == 400
    assert client.post("api/decide", content=b" " * 2**21).status_code == 413
    for times in ({"start": "nan"}, {"start": 10}, {"end": "x"}):
        assert (
            client.get("api/span", params=WINDOW | {"track": "actions"} | times).status_code == 400
        )
    assert not (directory / "corrections.jsonl").exists()
    assert client.post("api/decide", json=valid_body).json()["progress"]["checked"] == 1


def test_video_is_streamed_as_jpeg_frames(tmp_path):
    client = create_client(save_prediction(tmp_path, write_grey_ramp_video(tmp_path / "r0.avi")))
    video = client.get("api/media", params=WINDOW).json()["video"]
    assert (video["rate"], video["length"], video["audioChunkSeconds"]) == (10, 200, None)
    stream = io.BytesIO(client.get("api/frames", params=FRAMES).content)
    for frame in range(80, 90):
        index, size = struct.unpack("<II", stream.read(8))
        image = Image.open(io.BytesIO(stream.read(size)))
        assert (index, image.size) == (frame, (64, 32))
        assert np.mean(image) == pytest.approx(frame, abs=2)
    assert not stream.read()


def test_pose_preview_includes_matching_video(tmp_path):
    directory = save_prediction(tmp_path, write_pose_file(tmp_path / "r0DLC_resnet.csv"))
    media = create_client(directory).get("api/media", params=WINDOW).json()
    assert media["pose"]["animals"][0]["points"][0] == [[80, 5, 1], [89, 7, pytest.approx(0.9)]]
    assert (media["video"], media["pose"]["front"]) == (None, 1)
    write_grey_ramp_video(tmp_path / "videos/r0.mp4")
    assert (
        create_client(directory, tmp_path / "videos")
        .get("api/media", params=WINDOW)
        .json()["video"]
    )


@pytest.mark.parametrize("video_directory", ["data", "videos"])
def test_recordings_of_one_stem_show_their_own_video(tmp_path, video_directory):
    for subject in ("sub-01", "sub-02"):
        write_pose_file(tmp_path / f"data/{subject}/t1DLC_resnet.csv")
    expected_path = write_grey_ramp_video(tmp_path / f"{video_directory}/sub-02/t1.avi")
    labelling = open_labelling(tmp_path / "data", tmp_path / "out", ReadOptions(fps=10))
    search_paths = list(tmp_path.glob("videos"))
    provider = PreviewProvider(tmp_path / "out", labelling.run, search_paths)
    assert provider.get_preview("sub-01/t1").video is None
    assert provider.get_preview("sub-02/t1").video.path == expected_path


def test_further_streams_are_shown_on_the_first_clock(tmp_path, monkeypatch):
    for name, rate in (("first", 10), ("second", 20)):
        rows = (f"{index / rate},{index}" for index in range(20 * rate))
        synthetic_datasets.write_lines(tmp_path / f"{name}/r0.csv", [f"time,{name}", *rows])
    write_grey_ramp_video(tmp_path / "videos/r0.avi")
    monkeypatch.chdir(tmp_path)
    options = ReadOptions(stream=["second", "videos"], stream_offset=[1, 2])
    labelling = open_labelling("first", tmp_path / "out", options)
    monkeypatch.chdir(tmp_path / "out")
    for opened_recordings in (labelling.opened_recordings, None):
        provider = PreviewProvider(tmp_path / "out", labelling.run, (), opened_recordings)
        document = provider.describe_span("r0", 8, 9)
        assert [values[0] for values in document["signal"]["minima"]] == [80, 140]
        assert document["video"]["offset"] == 2


def test_moved_or_changed_recording_is_detected(directory, tmp_path):
    def get_media(*media):
        return create_client(directory, *media).get("api/media", params=WINDOW).json()

    signal = get_media()["signal"]
    assert (signal["time"][0], len(signal["time"]), len(signal["names"])) == (8, 10, 5)
    expected_values = synthetic_datasets.make_recording(200, 0)[0][80:90, 0]
    assert signal["maxima"][0] == pytest.approx(expected_values, abs=1e-5)
    shutil.move(tmp_path / "data", tmp_path / "disk/deep")
    assert "no longer there" in get_media()["missing"]
    assert get_media(tmp_path / "disk")["signal"] == signal
    synthetic_datasets.write_array(
        tmp_path / "data/r0.npy", synthetic_datasets.make_recording(200, 5)[0]
    )
    assert "has changed" in get_media()["missing"]


@pytest.mark.parametrize("source", ["C:\\Films\\caf\u00e9.mp4", "/Volumes/Films/cafe\u0301.mp4"])
def test_video_path_from_another_platform_is_found_under_media(tmp_path, source):
    directory = save_prediction(
        tmp_path, write_grey_ramp_video(tmp_path / "films" / "caf\u00e9.mp4")
    )
    run = read_run(directory)
    write_run(
        directory, replace(run, recordings={"r0": replace(run.recordings["r0"], source=source)})
    )
    client = create_client(directory, tmp_path / "films")
    assert client.get("api/media", params=WINDOW).json()["video"]
    (tmp_path / "films" / "caf\u00e9.mp4").unlink()
    assert "does not exist" in client.get("api/frames", params=FRAMES).json()["error"]
