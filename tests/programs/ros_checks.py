"""The node in one process, and a camera in this one. `test_ros.py` runs these in a namespace."""

import json
import signal
import subprocess
import sys
import time
from array import array
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
import rclpy
from cwatr_msgs.msg import Caption, Event
from cwatr_msgs.srv import Describe
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus
from lifecycle_msgs.msg import Transition
from lifecycle_msgs.srv import ChangeState
from rcl_interfaces.srv import SetParameters
from rclpy.parameter import Parameter
from rclpy.qos import qos_profile_sensor_data
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import String

from cwatr.robotics.ros.transport import choose_transport

PHOTOS = Path(__file__).parents[2] / "cwatr/bench/photos"
NODE = [sys.executable, "-m", "cwatr.robotics.ros_node", "--ros-args", "-r", "image:=/camera"]


def stamped(message):
    message.header.frame_id, message.header.stamp.sec = "front", 12
    return message


def raw(name):
    bgr = np.asarray(PIL.Image.open(PHOTOS / f"{name}.jpg").resize((160, 120)))[..., ::-1]
    rows = np.pad(bgr.reshape(120, -1), ((0, 0), (0, 8))).tobytes()
    return stamped(Image(width=160, height=120, step=488, encoding="bgr8", data=rows))


class Camera:
    def __init__(self, node):
        self.node = node
        self._publishers = {
            kind: node.create_publisher(kind, topic, qos_profile_sensor_data)
            for kind, topic in ((Image, "/camera"), (CompressedImage, "/camera/compressed"))
        }
        self._diagnostics = self.listen(DiagnosticArray, "/diagnostics")

    def listen(self, kind, topic):
        """The messages so far, from the moment that the node is known to publish them."""
        received = []
        subscription = self.node.create_subscription(kind, topic, received.append, 100)
        self.send_until(None, lambda: self.node.count_publishers(subscription.topic_name))
        return received

    def send_until(self, message, done):
        """Best-effort frames get lost, so they are sent again and again."""
        deadline, due = time.monotonic() + 90, 0
        while not done():
            assert time.monotonic() < deadline
            if message and time.monotonic() > due:
                self._publishers[type(message)].publish(message)
                due = time.monotonic() + 0.1
            rclpy.spin_once(self.node, timeout_sec=0.1)

    def status_with(self, text, message=None):
        seen = self._diagnostics
        seen.clear()
        self.send_until(message, lambda: seen and text in seen[-1].status[0].message)
        return seen[-1].status[0]

    def call(self, kind, name, **fields):
        client = self.node.create_client(kind, f"/cwatr/{name}")
        assert client.wait_for_service(90)
        answer = client.call_async(kind.Request(**fields))
        self.send_until(None, answer.done)
        return answer.result()

    def set(self, name, value):
        parameters = [Parameter(name, value=value).to_parameter_msg()]
        return self.call(SetParameters, "set_parameters", parameters=parameters).results[0]

    def change(self, label):
        return self.call(ChangeState, "change_state", transition=Transition(label=label)).success


@pytest.fixture(scope="module")
def camera():
    integers_for_floats = ["-p", "no_frames_seconds:=2", "-p", "min_score:=0"]
    rclpy.init()
    with subprocess.Popen([*NODE, *integers_for_floats]) as process:
        try:
            yield Camera(rclpy.create_node("camera"))
            process.send_signal(signal.SIGINT)
            assert process.wait(30) == 0
        finally:
            process.kill()
            rclpy.shutdown()


def test_silence_and_depth_are_diagnosed(camera):
    assert camera.status_with("no frames on /camera").level == DiagnosticStatus.WARN
    depth = Image(width=2, height=2, step=4, encoding="16UC1", data=bytes(8))
    assert camera.status_with("depth image", depth).level == DiagnosticStatus.ERROR


def test_topics(camera):
    kinds = {"result": Caption, "events": Event, "caption": String, "text": String}
    seen = {name: camera.listen(kind, f"/cwatr/{name}") for name, kind in kinds.items()}
    camera.status_with("captioning", raw("coffee"))
    for messages in seen.values():
        messages.clear()
    camera.send_until(raw("cat"), lambda: all("cat" in str(x[-1:]) for x in seen.values()))
    result, record = seen["result"][-1], json.loads(seen["caption"][-1].data)
    assert (result.header, result.width, result.height) == (raw("cat").header, 160, 120)
    assert record["header"] == {"stamp": {"sec": 12, "nanosec": 0}, "frame_id": "front"}
    assert result.text == record["text"] == seen["text"][-1].data
    cat = result.objects[result.mentions[0].objects[0]]
    assert (cat.label, "blue" in cat.attributes) == ("cat", False)  # as BGR read as RGB would be
    events = [(x.type, x.object.label, x.object.track) for x in seen["events"]]
    assert (Event.APPEARED, "cat", cat.track) in events
    assert (Event.GONE, "cup") in [event[:2] for event in events]


@pytest.mark.skipif(not choose_transport({}).variables, reason="net.core.rmem_max is too low")
def test_a_raw_1080p_frame_arrives(camera):
    results = camera.listen(Caption, "/cwatr/result")
    pixels = array("B", PIL.Image.open(PHOTOS / "cat.jpg").resize((1920, 1080)).tobytes())
    frame = Image(width=1920, height=1080, step=5760, encoding="rgb8", data=pixels)
    camera.send_until(frame, lambda: results and results[-1].width == 1920)
    assert "cat" in results[-1].text


def test_the_service_and_the_debug_image(camera):
    drawn = camera.listen(Image, "/cwatr/debug_image")
    camera.send_until(raw("cat"), lambda: drawn and drawn[-1].header.frame_id == "front")
    assert (drawn[-1].encoding, drawn[-1].width) == ("rgb8", 640)
    assert camera.set("no_frames_seconds", 600).successful
    answer = camera.call(Describe, "describe", required=["sleeping"])
    assert {"cat", "sleeping"} <= set(answer.caption.text.split())
    refusal = camera.call(Describe, "describe", detail="lavish")
    assert (answer.success, refusal.success, "detail must" in refusal.message) == (1, 0, 1)


def test_parameters_change_while_it_runs(camera):
    results = camera.listen(Caption, "/cwatr/result")
    assert camera.set("required", "sleeping").successful
    camera.send_until(raw("cat"), lambda: results and "sleeping" in results[-1].text)
    assert camera.set("min_score", 1).successful
    camera.send_until(raw("cat"), lambda: results[-1].reason == "unsure")
    assert camera.set("min_score", 0).successful
    assert camera.set("required", [""]).successful
    camera.send_until(raw("cat"), lambda: "sleeping" not in (results[-1].text or "sleeping"))
    wrong = {"detail": "lavish", "min_score": "high", "threads": 1, "bits": 3, "names": ["llama"]}
    for name, value in wrong.items():  # `small` has no lexicon
        assert name in camera.set(name, value).reason


def test_the_lifecycle(camera):
    assert camera.change("deactivate")
    camera.status_with("inactive")
    assert camera.node.count_subscribers("/camera") == 0
    assert "inactive" in camera.call(Describe, "describe").message
    assert camera.change("cleanup")
    assert camera.set("model", "/nowhere").successful
    assert not camera.change("configure")
    assert camera.status_with("/nowhere").level == DiagnosticStatus.ERROR
    assert camera.set("model", "").successful
    assert camera.set("compressed", True).successful
    assert camera.change("configure")
    assert camera.change("activate")
    texts, jpeg = camera.listen(String, "/cwatr/text"), (PHOTOS / "cat.jpg").read_bytes()
    camera.status_with("not a picture", CompressedImage(data=b"?"))
    camera.send_until(
        CompressedImage(format="bgr8; jpeg compressed bgr8", data=jpeg), lambda: texts
    )
    assert "cat" in texts[0].data


@pytest.mark.parametrize("parameter", ["model:=/nowhere", "detail:=5"])
def test_a_wrong_start_says_why(parameter):
    done = subprocess.run(
        [*NODE, "-r", "__node:=other", "-p", parameter], capture_output=True, text=True
    )
    assert (done.returncode, "Traceback" in done.stderr) == (1, False)
    assert parameter.partition(":=")[2] in done.stderr
