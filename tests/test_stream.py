"""The newest-frame stream, and `cwatr stream`."""

import json
import os
import socket
import struct
import subprocess
import sys
import threading
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from cwatr import PictureError, UsageError
from cwatr.robotics import Stream
from cwatr.robotics.sampling import showing
from cwatr.robotics.video import Timed, is_live, upright_picture, video_frames
from cwatr.runtime.pictures.reading import read_upright
from tests.test_pictures import TO_REC2020, hlg, light_of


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
    with Stream(captioner, steady=False, skip_unchanged=True) as stream:
        updates = [stream.submit(x) or stream.wait(60) for x in (frames["cat"], noisy, changed)]
    assert [update.unchanged for update in updates] == [False, True, False]
    assert updates[1].result is updates[0].result


@pytest.fixture
def stream(cli, bundle):
    return lambda *arguments: cli("stream", "--model", bundle.folder, "--device", "cpu", *arguments)


def write_video(path, timed, codec="mpeg4", lost=(), sound=0, **options):
    """From (milliseconds, pixels). `lost` packets become zeros; `sound` is in seconds."""
    with av.open(f"file:{path}", "w", options=options) as container:
        video = container.add_stream(codec, rate=10, options={"qmax": "2"})
        coder = video.codec_context
        coder.height, coder.width = timed[0][1].shape[:2]
        coder.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        audio = sound and container.add_stream("pcm_s16le", rate=8000, layout="mono")
        packets = []
        for milliseconds, pixels in timed:
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels))
            frame.pts, frame.time_base = milliseconds // 100, Fraction(1, 10)
            packets += video.encode(frame)
        for number, packet in enumerate(packets + video.encode()):
            if number in lost:
                packet.update(bytes(packet.size))
            container.mux(packet)
        for second in range(sound):
            silence = av.AudioFrame.from_ndarray(np.zeros((1, 8000), np.int16), layout="mono")
            silence.sample_rate, silence.pts = 8000, 8000 * second
            container.mux(audio.encode(silence))
    return path


def steady(*scenes, start=0):
    """Two seconds of each."""
    return [(start + 100 * n, pixels) for n, pixels in enumerate(np.repeat(scenes, 20, axis=0))]


def noise(count):
    return np.random.default_rng(0).integers(256, size=(count, 48, 64, 3), dtype=np.uint8)


def times_of(out):
    return [json.loads(line)["time"] for line in out.splitlines()]


def test_a_video_file_as_json_lines_and_webvtt(stream, frames, tmp_path):
    scenes = steady(frames["cat"], frames["cat"] * 0, frames["motorcycle"])
    video = write_video(tmp_path / "v.mp4", scenes)
    status, out, _ = stream(video)
    records = list(map(json.loads, out.splitlines()))
    assert (status, [(x["time"], x["dropped"]) for x in records]) == (0, [(t, 0) for t in range(6)])
    assert ["cat" in x["text"] for x in records] == [True] * 2 + [False] * 4
    head, cat, motorcycle = (
        stream(video, "--format", "vtt", "--skip-unchanged")[1].strip().split("\n\n")
    )
    assert (head, cat) == ("WEBVTT", f"00:00:00.000 --> 00:00:02.000\n{records[0]['text']}")
    assert motorcycle.startswith("00:00:04.000 --> 00:00:06.000\n")


@pytest.mark.parametrize(
    ("matrix", "store"),
    [
        ((1, 0, 0, 1), lambda x: x),
        ((-1, 0, 0, 1), np.fliplr),
        ((1, 0, 0, -1), np.flipud),
        ((-1, 0, 0, -1), lambda x: np.rot90(x, 2)),
        ((0, 1, -1, 0), np.rot90),
        ((0, -1, 1, 0), lambda x: np.rot90(x, -1)),
        ((0, 1, 1, 0), lambda x: x.swapaxes(0, 1)),
        ((0, -1, -1, 0), lambda x: np.rot90(x, 2).swapaxes(0, 1)),
    ],
)
def test_a_phones_video_is_turned_and_mirrored(frames, tmp_path, matrix, store):
    video = write_video(tmp_path / "v.mp4", [(0, store(frames["cat"]))])
    data, (a, b, c, d) = bytearray(video.read_bytes()), (65536 * x for x in matrix)
    struct.pack_into(">5i", data, data.index(b"tkhd") + 44, a, b, 0, c, d)
    video.write_bytes(data)
    (timed,) = video_frames(str(video))
    assert np.abs(upright_picture(timed.frame) - frames["cat"].astype(float)).mean() < 5


def test_hdr_video_has_ordinary_colours(frames, tmp_path):
    red, green, blue = hlg(light_of(frames["coffee"], TO_REC2020)).transpose(2, 0, 1)
    luma = 0.2627 * red + 0.678 * green + 0.0593 * blue
    planes = 64 + 876 * luma, 512 + 896 * (blue - luma) / 1.8814, 512 + 896 * (red - luma) / 1.4746
    frame = av.VideoFrame(320, 240, "yuv444p10le")
    for plane, values in zip(frame.planes, planes, strict=True):
        plane.update(np.rint(values).astype("<u2").tobytes())
    with av.open(tmp_path / "v.mkv", "w") as container:
        video = container.add_stream("ffv1", width=320, height=240, pix_fmt="yuv444p10le")
        for each in (frame, video.codec_context):
            each.colorspace, each.color_primaries, each.color_trc, each.color_range = 9, 9, 18, 1
        container.mux(video.encode(frame) + video.encode())
    (timed,) = video_frames(str(tmp_path / "v.mkv"))
    read = read_upright(upright_picture(timed.frame))[0]
    assert np.abs(read - frames["coffee"].astype(float)).mean() < 3


@given(st.sets(st.integers(1, 9000), max_size=20), st.sampled_from([40, 250, 1000, 3000]))
def test_each_time_gets_the_frame_that_is_showing(later, interval):
    starts = [0, *sorted(later)]
    chosen = showing((Timed(x / 1000, (x + 40) / 1000, x) for x in starts), interval / 1000)
    assert [(round(1000 * time), frame) for time, frame in chosen] == [
        (time, max(x for x in starts if x <= time)) for time in range(0, starts[-1] + 40, interval)
    ]


def test_a_held_frame_under_a_recorders_name(stream, frames, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    scenes = [(0, frames["coffee"]), (300, frames["cat"]), (3000, frames["coffee"])]
    status, out, _ = stream(write_video("2027-01-04T12:30:00.mkv", scenes), "--skip-unchanged")
    assert (status, times_of(out)) == (0, [0, 1, 2, 3])
    assert ["cat" in json.loads(x)["text"] for x in out.splitlines()] == [False, True, True, False]
    assert "no such file" in stream("12:31.mkv")[2]
    assert not is_live("2027-01-04T12:30:00.mkv", "matroska")  # or frames would be dropped


@pytest.mark.parametrize(
    ("lost", "status", "times"),
    [([10], 0, [0, 1, 2, 3]), (range(5, 25), 1, [0, 3]), (range(15), 1, [2, 3])],
)
def test_it_goes_on_after_damaged_frames(stream, tmp_path, lost, status, times):
    video = write_video(tmp_path / "v.mkv", steady(*noise(2) * 0), "mjpeg", lost)
    outcome, out, err = stream(video)
    assert (outcome, times_of(out)) == (status, times)
    assert f"damaged frames from {lost[0] / 10:.3f} to {lost[-1] / 10 + 0.1:.3f} s" in err


@pytest.mark.parametrize("zeros", [False, True], ids=["cut", "downloading"])
@pytest.mark.parametrize("share", [0.3, 0.55, 0.8])
@pytest.mark.parametrize("suffix", ["mkv", "mp4", "avi", "flv"])
def test_part_of_a_file_gives_its_frames_and_then_an_error(tmp_path, suffix, share, zeros):
    options = {"movflags": "faststart"} if suffix == "mp4" else {}
    scenes = [(100 * number, pixels) for number, pixels in enumerate(noise(40))]
    codec = "flv" if suffix == "flv" else "mpeg4"
    video = write_video(tmp_path / f"v.{suffix}", scenes, codec, **options)
    assert len(list(video_frames(str(video)))) == 40
    data, read = video.read_bytes(), []
    video.write_bytes(data[: int(share * len(data))].ljust(zeros * len(data), b"\0"))
    with pytest.raises(PictureError, match="cut short"):
        read.extend(video_frames(str(video)))
    assert len(read) >= 40 * share - 4


@pytest.mark.parametrize("suffix", ["mkv", "mov", "avi", "ts", "h264"])
def test_whole_files_with_reordered_frames_and_longer_sound(tmp_path, suffix):
    sound = 4 if suffix in ("mkv", "mov", "avi") else 0
    video = write_video(tmp_path / f"v.{suffix}", steady(*noise(1)), "libx264", sound=sound)
    starts = [timed.start for timed in video_frames(str(video))]
    assert starts == sorted(starts)
    assert starts == pytest.approx(np.arange(20) / 10, abs=0.31 if suffix == "avi" else 0.001)


def test_a_hole_in_a_file_is_not_taken_for_a_held_frame(tmp_path):
    scenes = [(100 * number, pixels) for number, pixels in enumerate(noise(60))]
    video, damage = write_video(tmp_path / "v.mkv", scenes), []
    data = np.fromfile(video, np.uint8)
    data[len(data) // 3 : len(data) * 2 // 3] = 0
    data.tofile(video)
    *_, last = video_frames(str(video), on_damage=lambda *times: damage.append(times))
    assert last.start == pytest.approx(5.9)
    assert max(stop - start for start, stop in damage) > 1.8


@pytest.mark.parametrize(
    ("suffix", "options"),
    [("mkv", {"live": "1"}), ("mkv", {}), ("mov", {}), ("mov", {"movflags": "empty_moov"})],
)
def test_a_screen_recording_is_whole_with_or_without_a_stated_length(tmp_path, suffix, options):
    scenes = list(
        zip((0, 100, 200, 4000, 4100, 9000), noise(6).repeat(8, 1).repeat(8, 2), strict=True)
    )
    video = write_video(tmp_path / f"v.{suffix}", scenes, "libx264", sound=1, **options)
    assert [x.start for x in video_frames(str(video))] == pytest.approx(
        [t / 1000 for t, _ in scenes]
    )


def test_a_title_that_is_not_utf8(tmp_path):
    video = write_video(tmp_path / "v.avi", steady(*noise(1)))
    video.write_bytes(video.read_bytes().replace(b"Lavf", b"caf\xe9"))
    assert len(list(video_frames(str(video)))) == 20


@pytest.mark.parametrize("second_start", [0, 1000, 3_600_000])
def test_joined_recordings_have_one_rising_clock(tmp_path, second_start):
    parts = (
        write_video(tmp_path / "part.ts", steady(*noise(1), start=start), "libx264").read_bytes()
        for start in (0, second_start)
    )
    (tmp_path / "joined.ts").write_bytes(b"".join(parts))
    starts = [timed.start for timed in video_frames(str(tmp_path / "joined.ts"))]
    assert starts == pytest.approx(np.arange(40) / 10)


def test_a_locale_that_cannot_spell_a_name(bundle, frames, tmp_path):
    Image.fromarray(frames["cat"]).save(tmp_path / "café 猫.png")
    (tmp_path / "c.csv").write_text("file_name,caption\ncafé 猫.png,a cat\n", "utf-8")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    call = ["evaluate", "--references", tmp_path / "c.csv", "--model", bundle.folder, "--no-java"]
    command = [sys.executable, "-m", "cwatr", *call, "--json"]
    assert (
        json.loads(subprocess.check_output(command, env=os.environ | ascii_only))["pictures"] == 1
    )


def test_a_failed_connection_does_not_show_the_password(stream):
    with socket.socket() as ours:  # bound but not listening, so it refuses
        ours.bind(("127.0.0.1", 0))
        status, _, err = stream(f"rtsp://admin:hunter2@127.0.0.1:{ours.getsockname()[1]}/live")
    assert (status, "refused" in err, "hunter2" in err) == (1, True, False)
