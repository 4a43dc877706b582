"""The newest-frame stream, and `cwatr stream`."""

import json
import socket
import threading

import av
import numpy as np
import pytest
from PIL import Image

from cwatr import PictureError, UsageError
from cwatr.robotics import Stream


@pytest.fixture(scope="module")
def frames(photos):
    return {
        name: np.asarray(Image.open(path).convert("RGB").resize((320, 240)))
        for name, path in photos.items()
    }


def test_the_newest_frame_wins_and_the_buffer_may_be_reused(captioner, frames):
    updates, busy, resume = [], threading.Event(), threading.Event()

    def slow(update):
        updates.append(update)
        busy.set()
        resume.wait()

    buffer = frames["cat"].copy()
    with Stream(captioner, slow) as stream:
        stream.submit(buffer, "first")
        busy.wait()
        for name in ("coffee", "rocket", "motorcycle"):  # while the stream's thread is held
            buffer[:] = frames[name][..., ::-1]
            stream.submit(buffer[..., ::-1], name)
        buffer[:] = 0
        resume.set()
    assert [(update.stamp, update.dropped) for update in updates] == [
        ("first", 0),
        ("motorcycle", 2),
    ]
    assert updates[1].result == captioner.caption(frames["motorcycle"])
    assert updates[1].age > 0
    with pytest.raises(UsageError, match="closed"):
        stream.submit(buffer)


def test_bad_frames_and_a_failing_callback_do_not_stop_it(captioner, frames, caplog):
    with Stream(captioner, lambda _: 1 / 0, objects_only=True) as stream:
        for bad, layout in ((None, {}), (frames["cat"] / 255, {}), (b"x", {"encoding": "rgb8"})):
            stream.submit(bad, **layout)
            assert isinstance(stream.wait(60).error, PictureError)
        stream.submit(bytearray(frames["cat"].tobytes()), encoding="rgb8", width=320, height=240)
        assert stream.wait(60).result == captioner.detect(frames["cat"])
    assert stream.wait() is None
    assert caplog.text.count("ZeroDivisionError") == 4


def test_an_unchanged_scene_is_skipped_but_a_small_newcomer_is_not(captioner, frames):
    noise = np.random.default_rng(0).normal(0, 4, frames["cat"].shape)
    noisy, changed = (frames["cat"] + noise).clip(0, 255).astype(np.uint8), frames["cat"].copy()
    changed[100:112, 100:112] = 255
    with Stream(captioner, skip_unchanged=True) as stream:
        updates = [stream.submit(x) or stream.wait(60) for x in (frames["cat"], noisy, changed)]
    assert [update.unchanged for update in updates] == [False, True, False]
    assert updates[1].result is updates[0].result


@pytest.fixture
def stream(cli, bundle):
    return lambda *arguments: cli("stream", "--model", bundle.folder, "--device", "cpu", *arguments)


def write_video(path, frames, rotation=0):
    """Two seconds of each frame."""
    with av.open(path, "w") as container:
        video = container.add_stream("mpeg4", rate=5, options={"qmax": "2"})
        video.codec_context.height, video.codec_context.width = frames[0].shape[:2]
        video.set_display_rotation(rotation)
        for pixels in np.repeat(frames, 10, axis=0):
            container.mux(video.encode(av.VideoFrame.from_ndarray(pixels)))
        container.mux(video.encode())


def test_a_video_file_as_json_lines_and_webvtt(stream, frames, tmp_path):
    write_video(
        video := tmp_path / "v.mp4", [frames["cat"], frames["cat"] * 0, frames["motorcycle"]]
    )
    status, out, _ = stream(video)
    records = list(map(json.loads, out.splitlines()))
    assert (status, [(x["time"], x["dropped"]) for x in records]) == (0, [(t, 0) for t in range(6)])
    assert ["cat" in x["text"] for x in records] == [True] * 2 + [False] * 4
    head, cat, motorcycle = (
        stream(video, "--format", "vtt", "--skip-unchanged")[1].strip().split("\n\n")
    )
    assert (head, cat) == ("WEBVTT", f"00:00:00.000 --> 00:00:02.000\n{records[0]['text']}")
    assert motorcycle.startswith("00:00:04.000 --> 00:00:06.000\n")


def test_a_phones_video_is_turned_upright(frames, tmp_path):
    from cwatr.robotics.video import upright_pixels, video_frames

    write_video(tmp_path / "v.mp4", [np.rot90(frames["cat"]).copy()], rotation=-90)
    _, frame = next(video_frames(str(tmp_path / "v.mp4"), None))
    assert np.abs(upright_pixels(frame) - frames["cat"].astype(float)).mean() < 5


def test_a_failed_connection_does_not_show_the_password(stream):
    with socket.socket() as ours:  # bound but not listening, so it refuses
        ours.bind(("127.0.0.1", 0))
        status, _, err = stream(f"rtsp://admin:hunter2@127.0.0.1:{ours.getsockname()[1]}/live")
    assert (status, "refused" in err, "hunter2" in err) == (1, True, False)
