"""The ROS 2 node: `ros2 run cwatr_ros captioner`, or `python -m cwatr.robotics.ros_node`."""

import time
from contextlib import suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import rclpy
from diagnostic_msgs.msg import DiagnosticArray, DiagnosticStatus, KeyValue
from rcl_interfaces.msg import ParameterDescriptor
from rclpy.clock import Clock, ClockType
from rclpy.executors import ExternalShutdownException
from rclpy.node import Node
from rclpy.qos import QoSProfile, ReliabilityPolicy
from sensor_msgs.msg import CompressedImage, Image
from std_msgs.msg import String

from cwatr.robotics import Stream, Update, ros_messages
from cwatr.runtime.captioner import Captioner
from cwatr.runtime.errors import CwatrError
from cwatr.runtime.options import OPTIONS, Option
from cwatr.runtime.output.results import UNSURE


def _ros_default(option: Option) -> Any:
    """A ROS parameter takes its type from its default, so "", 0 and [""] stand for none."""
    if option.is_list:
        return [""]
    return option.default if option.default is not None else 0 if option.type is int else ""


_DEFAULTS = {name: _ros_default(option) for name, option in OPTIONS.items()}
_PARAMETERS = {
    **_DEFAULTS,
    "compressed": False,
    "reliable": False,
    "encoding": "",
    "bits": 0,
    "skip_unchanged": False,
    "objects_only": False,
    "no_frames_seconds": 5.0,
}


class CaptionNode(Node):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("cwatr")
        fixed = ParameterDescriptor(read_only=True)
        self._given = given = {
            name: self.declare_parameter(name, default, fixed).value
            for name, default in _PARAMETERS.items()
        }
        changed = {
            name: given[name] for name in OPTIONS if given[name] not in (_DEFAULTS[name], "")
        }
        self._captioner = Captioner.load(**changed)
        self._captioner.warm_up()
        self._caption = self.create_publisher(String, "~/caption", 10)
        self._text = self.create_publisher(String, "~/text", 10)
        self._diagnostics = self.create_publisher(DiagnosticArray, "/diagnostics", 10)
        self._vision = import_module("vision_msgs.msg") if find_spec("vision_msgs") else None
        if self._vision:
            self._boxes = self.create_publisher(self._vision.Detection2DArray, "~/detections", 10)
        else:
            self.get_logger().info("vision_msgs is not installed, so there is no ~/detections")
        options = {name: given[name] for name in ("skip_unchanged", "objects_only")}
        self._stream = Stream(self._captioner, self._publish, **options)
        self._last_frame, self._errors = time.monotonic(), 0

        # A remapping of "image" would not reach "image/compressed", so it is resolved first.
        topic = self.resolve_topic_name("image")
        if given["compressed"]:
            topic = topic.removesuffix("/compressed") + "/compressed"
        reliability = (
            ReliabilityPolicy.RELIABLE if given["reliable"] else ReliabilityPolicy.BEST_EFFORT
        )
        kind = CompressedImage if given["compressed"] else Image
        self._images = self.create_subscription(
            kind, topic, self._receive, QoSProfile(depth=1, reliability=reliability)
        )
        # On the steady clock: simulated time stands still when the simulator does.
        self.create_timer(1.0, self._report, clock=Clock(clock_type=ClockType.STEADY_TIME))
        self.get_logger().info(f"captioning {topic} on {self._captioner.device}")

    def destroy_node(self) -> None:
        self._stream.close()
        self._captioner.close()
        super().destroy_node()

    def _receive(self, image: Any) -> None:
        self._last_frame, given = time.monotonic(), self._given
        raw = not given["compressed"]
        layout = ros_messages.layout_of(image, given["encoding"], given["bits"]) if raw else {}
        self._stream.submit(image.data, image.header, **layout)

    def _publish(self, update: Update) -> None:
        if not self.context.ok():
            return
        if (result := update.result) is None:
            self._errors += 1
            self.get_logger().error(str(update.error), throttle_duration_sec=5.0)
            return
        self._caption.publish(String(data=ros_messages.caption_json(update)))
        self._text.publish(String(data=result.text))
        if self._vision:
            self._boxes.publish(ros_messages.detections(self._vision, update.stamp, result))

    def _report(self) -> None:
        latest, silence = self._stream.latest, time.monotonic() - self._last_frame
        level, message = DiagnosticStatus.OK, "captioning" if latest else "waiting for frames"
        if silence > self._given["no_frames_seconds"]:
            topic = self._images.topic_name
            level = DiagnosticStatus.WARN
            message = (
                f"no frames on {topic} for {silence:.0f} s ({self.count_publishers(topic)} "
                "publishers): check the topic, and the parameters `compressed` and `reliable`"
            )
            self.get_logger().warning(message, throttle_duration_sec=10.0)
        elif latest and latest.error:
            level, message = DiagnosticStatus.ERROR, str(latest.error)
        elif latest and latest.result and latest.result.reason not in (None, UNSURE):
            level, message = DiagnosticStatus.WARN, f"the frames are empty: {latest.result.reason}"
        values = {
            "frames": self._stream.submitted,
            "dropped": self._stream.dropped,
            "errors": self._errors,
            "age_ms": round(latest.age * 1e3, 1) if latest else "",
            "device": f"{self._captioner.device} {self._captioner.precision}",
        }
        status = DiagnosticStatus(
            level=level, name=self.get_fully_qualified_name(), message=message
        )
        status.values = [KeyValue(key=key, value=str(value)) for key, value in values.items()]
        array = DiagnosticArray(status=[status])
        array.header.stamp = self.get_clock().now().to_msg()
        self._diagnostics.publish(array)


def main() -> None:
    rclpy.init()
    try:
        node = CaptionNode()
    except CwatrError as error:
        raise SystemExit(f"cwatr: {error}") from error
    with suppress(KeyboardInterrupt, ExternalShutdownException):
        rclpy.spin(node)
    node.destroy_node()
    rclpy.try_shutdown()


if __name__ == "__main__":
    main()
