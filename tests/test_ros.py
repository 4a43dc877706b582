"""The ROS 2 node. The marked test needs real rclpy, which `make test-ros` installs."""

import ast
import io
import sys
from pathlib import Path
from types import SimpleNamespace as Message

import numpy as np
import pytest
from PIL import Image

from cwatr import DetectedObject, PictureError, Result, UsageError
from cwatr.robotics.ros import transport
from cwatr.robotics.ros.images import read_image
from cwatr.robotics.ros.messages import detections
from cwatr.robotics.ros.parameters import PARAMETERS, checked, controls_of
from tests.isolated import isolated

ROOT = Path(__file__).parents[1]
RAMP = np.tile(np.arange(0, 256, 4), (48, 1))


@pytest.mark.ros
def test_the_node_between_two_processes(bundle, tmp_path):
    checks = ["--noconftest", "-q", "-x", ROOT / "tests/programs/ros_checks.py"]
    environment = {"CWATR_MODEL": str(bundle.folder), "ROS_LOG_DIR": str(tmp_path)}
    out = isolated(sys.executable, "-m", "pytest", *checks, **environment)
    assert " passed" in out


def raw(values, encoding):
    height, width = values.shape
    layout = {"width": width, "height": height, "step": values.strides[0], "is_bigendian": 0}
    return Message(encoding=encoding, data=values.tobytes(), **layout)


def compressed(values, format, header=b""):
    Image.fromarray(values).save(png := io.BytesIO(), "PNG")
    return Message(format=format, data=header + png.getvalue())


def pixels_of(message, encoding="", bits=0):
    return np.asarray(read_image(message, encoding, bits, 1000)[0])


@pytest.mark.parametrize(
    ("format", "in_file"),
    [
        ("png", [255, 0, 0]),
        ("", [255, 0, 0]),
        ("rgb8; png compressed bgr8", [255, 0, 0]),
        ("bgr8; png compressed bgr8", [255, 0, 0]),
        ("rgb8; png compressed rgb8", [0, 0, 255]),
        ("bayer_rggb8; png compressed ", [[255, 0], [0, 0]]),
        ("bayer_bggr8; png compressed ", [[0, 0], [0, 255]]),
    ],
)
def test_red_is_red_in_each_compressed_format(format, in_file):
    values = np.tile(np.uint8(in_file), (4, 4) if "bayer" in format else (8, 8, 1))
    assert (pixels_of(compressed(values, format)) == [255, 0, 0]).all()


@pytest.mark.parametrize(
    "message",
    [
        raw(np.uint16(RAMP * 16), "16UC1"),
        raw(np.float32(RAMP / 256), "32FC1"),
        compressed(np.uint16(RAMP * 16), "16UC1; png compressed "),
        compressed(np.uint16(RAMP * 16), "16UC1; compressedDepth png", bytes(12)),
        compressed(np.uint16(RAMP * 16), "32FC1; compressedDepth", bytes(12)),
    ],
)
def test_depth_is_refused_unless_it_is_said_to_be_a_picture(message):
    with pytest.raises(PictureError, match="depth image"):
        pixels_of(message)
    for bits in (0, 12):
        assert np.abs(pixels_of(message, "mono16", bits)[..., 0] - RAMP).max() <= 1


@pytest.mark.parametrize(("change", "encoding"), [({"height": 99}, "mono16"), ({}, "rgba8")])
def test_floats_that_do_not_fit(change, encoding):
    with pytest.raises(PictureError, match="32FC1"):
        pixels_of(Message(**vars(raw(np.float32(RAMP), "32FC1")) | change), encoding)


def test_parameters_as_yaml_gives_them():
    given = {"min_object_score": 0, "names": "forklift, hard hat", "beams": 3, "banned": []}
    values = {name: checked(name, given.get(name, x.default)) for name, x in PARAMETERS.items()}
    controls = {name: value for name, value in controls_of(values).items() if value is not None}
    assert controls == {"min_object_score": 0.0, "names": ["forklift", " hard hat"], "beams": 3}
    for name, value in (("steady", 1), ("beams", 2.5), ("names", [1]), ("encoding", "rgb")):
        with pytest.raises(UsageError, match=name):
            checked(name, value)


@pytest.mark.parametrize(
    ("environment", "limit", "prefix", "warning"),
    [
        ({}, 2**22, "FASTDDS", None),
        ({"ROS_DISTRO": "humble"}, 2**25, "FASTRTPS", None),
        ({"RMW_IMPLEMENTATION": "rmw_fastrtps_cpp"}, 2**25, "FASTDDS", None),
        ({}, 212992, None, "rmem_max"),
        ({"ROS_LOCALHOST_ONLY": "1"}, 2**25, None, "large_images.xml"),
        ({"ROS_AUTOMATIC_DISCOVERY_RANGE": "LOCALHOST"}, 2**25, None, "large_images.xml"),
        ({"FASTRTPS_DEFAULT_PROFILES_FILE": "mine.xml"}, 2**25, None, None),
        ({"RMW_IMPLEMENTATION": "rmw_cyclonedds_cpp"}, 212992, None, None),
    ],
)
def test_when_the_node_asks_for_udp(environment, limit, prefix, warning, tmp_path, monkeypatch):
    monkeypatch.setattr(transport, "_BUFFER_LIMIT", tmp_path / "rmem_max")
    transport._BUFFER_LIMIT.write_text(f"{limit}\n")
    chosen = transport.choose_transport(environment)
    expected = {f"{prefix}_DEFAULT_PROFILES_FILE": True} if prefix else {}
    assert {name: Path(x).is_file() for name, x in chosen.variables.items()} == expected
    assert warning in chosen.warning if warning else chosen.warning is None


def test_the_launch_file_has_every_parameter():
    source = ast.parse((ROOT / "ros/cwatr_ros/launch/captioner.launch.py").read_text())
    (names,) = (x for x in source.body if ast.unparse(x).startswith("PARAMETERS"))
    assert set(names.value.func.value.value.split()) == set(PARAMETERS)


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
