"""Cameras that come and go."""

import json
import shutil
import sys
import threading
from itertools import groupby, islice

import av
import numpy as np
import pytest

from cwatr import PictureError, UsageError
from cwatr.robotics import source as source_module
from cwatr.robotics import watch
from cwatr.robotics.source import Source
from cwatr.robotics.video import Timed
from tests.isolated import isolated

BLACK = av.VideoFrame.from_ndarray(np.zeros((48, 64, 3), np.uint8))


@pytest.mark.parametrize("scheme", ["rtsp", "http"])
def test_a_server_that_is_killed_restarted_and_killed(bundle, scheme):
    if scheme == "rtsp" and not shutil.which("mediamtx"):
        pytest.skip("needs mediamtx on the PATH, where `make test` puts it")
    out = isolated(sys.executable, "-m", "tests.programs.cameras", scheme, bundle.folder)
    seen = json.loads(out)
    records, log = seen["records"], seen["log"]
    stretches = [text for text, _ in groupby(record.get("text") for record in records)]
    assert [text and "cat" in text for text in stretches] == [True, None, False, None], log
    times = [record["time"] for record in records]
    assert times == sorted(times)
    assert times[4] - times[0] > 0.25  # four frames at FFmpeg's assumed rate would make 0.16
    assert f"{scheme}://127.0.0.1:8554/live: reconnected after" in log
    assert "not back within 4 seconds: connection refused" in log
    assert (seen["exit"], "hunter2" in out) == (1, False)


@pytest.fixture
def camera(monkeypatch):
    """Each connection gives that many frames and fails. Time passes only in pauses."""

    def with_connections(*counts, **options):
        remaining, pauses = list(counts), []

        def frames(*_):
            for number in range(remaining.pop(0) if remaining else 0):
                yield Timed(number / 10, (number + 1) / 10, BLACK, is_endless=True)
            raise PictureError("camera", "unplugged")

        source = Source("/dev/video0", notify=lambda _: None, **options)
        monkeypatch.setattr(source_module, "video_frames", frames)
        monkeypatch.setattr(source_module, "monotonic", lambda: sum(pauses))
        monkeypatch.setattr(source._stopped, "wait", pauses.append)
        return source, pauses

    return with_connections


def test_pauses_double_and_time_goes_on_through_them(camera):
    (source, pauses), samples = camera(2, 0, 0, 1), []
    with pytest.raises(PictureError, match="not back within 30 seconds: unplugged"):
        samples.extend(source)
    assert pauses == [0.5, 1, 2, *(0.5, 1, 2, 4, 8, 8, 6.5)]
    assert [x.seconds for x in samples] == pytest.approx([0, 0.1, 0.2, 3.5, 3.6])
    assert [isinstance(x.picture, PictureError) for x in samples] == [0, 0, 1, 0, 1]


@pytest.mark.parametrize(("frames", "reconnect"), [(0, 30), (1, 0)])
def test_no_second_attempt_at_the_start_or_when_told_so(camera, frames, reconnect):
    source, pauses = camera(frames, 1, reconnect=reconnect)
    with pytest.raises(PictureError, match="unplugged"):
        list(source)
    assert not pauses


def test_leaving_the_loop_releases_the_camera(captioner, camera):
    updates = watch(captioner, camera(10**9)[0])
    assert [update.result.reason for update in islice(updates, 2)] == ["black"] * 2
    updates.close()
    assert "cwatr-source" not in [thread.name for thread in threading.enumerate()]


@pytest.mark.parametrize("options", [{"interval": -1}, {"reconnect": float("nan")}])
def test_senseless_times(options):
    with pytest.raises(UsageError, match="0 or more seconds"):
        Source("v.mp4", **options)
