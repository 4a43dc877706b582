"""The node's publishers of results."""

from array import array
from collections.abc import Callable
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec
from typing import Any

import PIL.Image
from sensor_msgs.msg import Image
from std_msgs.msg import String

from cwatr.robotics.ros import messages
from cwatr.robotics.updates import Update
from cwatr.runtime.output.drawing import draw
from cwatr.runtime.output.results import Result

_EVENTS_QUEUE = 200  # a cut ends and starts dozens of tracks at once


class Outputs:
    """The topics of an interface package that is not installed are left out."""

    def __init__(self, node: Any) -> None:
        self._node = node
        self.cwatr_msgs, self._vision_msgs = map(self._types_of, ("cwatr_msgs", "vision_msgs"))
        topics = {"caption": (String, 10), "text": (String, 10), "debug_image": (Image, 1)}
        if self.cwatr_msgs:
            topics["result"] = self.cwatr_msgs.Caption, 10
            topics["events"] = self.cwatr_msgs.Event, _EVENTS_QUEUE
        if self._vision_msgs:
            topics["detections"] = self._vision_msgs.Detection2DArray, 10
        self._publishers = {
            name: node.create_lifecycle_publisher(kind, f"~/{name}", queue)
            for name, (kind, queue) in topics.items()
        }

    def destroy(self) -> None:
        for publisher in self._publishers.values():
            self._node.destroy_lifecycle_publisher(publisher)

    def publish(
        self, header: Any, update: Update, result: Result, picture: Callable[[], PIL.Image.Image]
    ) -> None:
        topics, own = self._publishers, self.cwatr_msgs
        if own:
            for event in messages.events(own, header, update):
                topics["events"].publish(event)
            topics["result"].publish(messages.caption(own, header, result, update.unchanged))
        topics["caption"].publish(String(data=messages.caption_json(header, update)))
        topics["text"].publish(String(data=result.text))
        if self._vision_msgs:
            topics["detections"].publish(messages.detections(self._vision_msgs, header, result))
        if topics["debug_image"].get_subscription_count():
            topics["debug_image"].publish(_debug_image(header, picture(), result))

    def _types_of(self, package: str) -> Any:
        if find_spec(package):
            return import_module(f"{package}.msg")
        self._node.get_logger().info(f"{package} is not installed, so its topics are left out")
        return None


def _debug_image(header: Any, picture: PIL.Image.Image, result: Result) -> Any:
    numbered = [replace(x, label=f"{x.label} #{x.track}") if x.track else x for x in result.objects]
    drawn = draw(picture, replace(result, objects=numbered))
    sizes = {"width": drawn.width, "height": drawn.height, "step": 3 * drawn.width}
    # rclpy checks every element of `bytes`, but takes an array as it is.
    return Image(header=header, encoding="rgb8", data=array("B", drawn.tobytes()), **sizes)
