"""The ROS 2 node. The marked test needs real rclpy, which `make test-ros` installs."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace as Message

import pytest

from cwatr import DetectedObject, Result
from cwatr.cli.bench import PHOTOS
from cwatr.robotics.ros_messages import detections
from tests.isolated import isolated


@pytest.mark.ros
@pytest.mark.parametrize("compressed", [False, True])
def test_the_node_between_two_processes(bundle, compressed, tmp_path):
    camera = Path(__file__).parent / "programs" / "ros_camera.py"
    local = {"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST", "ROS_LOG_DIR": str(tmp_path)}
    out = isolated(sys.executable, camera, PHOTOS / "cat.jpg", bundle.folder, compressed, **local)
    seen = json.loads(out.splitlines()[-1])
    assert seen["caption"]["header"] == {"stamp": {"sec": 12, "nanosec": 34}, "frame_id": "front"}
    assert "cat" in seen["caption"]["text"].split()
    assert "blue" not in seen["caption"]["objects"][0]["attributes"]  # as BGR read as RGB would be
    assert any(("not a picture" if compressed else "32FC1") in text for text in seen["statuses"])
    assert seen["exit"] == 0


def test_detections_against_a_stand_in_for_vision_msgs():
    vision = Message(
        Detection2DArray=lambda header: Message(header=header, detections=[]),
        Detection2D=lambda header: Message(
            header=header, results=[], bbox=Message(center=Message(position=Message()))
        ),
        ObjectHypothesisWithPose=lambda: Message(hypothesis=Message()),
    )
    result = Result("", 0, [], [DetectedObject("cup", 0.5, (10.0, 20.0, 30.0, 60.0), [])], (99, 99))
    (found,) = detections(vision, "header", result).detections
    assert (found.header, found.results[0].hypothesis) == (
        "header",
        Message(class_id="cup", score=0.5),
    )
    assert found.bbox == Message(center=Message(position=Message(x=20, y=40)), size_x=20, size_y=40)
