"""Between ROS 2 messages and cwatr's frames and results. It imports nothing from ROS."""

import json
from typing import Any

from cwatr.robotics.updates import Update
from cwatr.runtime.output.results import Result


def layout_of(image: Any, encoding: str = "", bits: int = 0) -> dict[str, Any]:
    """What `decode_frame` needs of a sensor_msgs/Image."""
    sizes = {name: getattr(image, name) for name in ("width", "height", "step")}
    order = {"big_endian": bool(image.is_bigendian), "bits": bits or None}
    return {"encoding": encoding or image.encoding, **sizes, **order}


def caption_json(update: Update) -> str:
    """std_msgs has no text with a header, so the header goes inside."""
    stamp = {"sec": update.stamp.stamp.sec, "nanosec": update.stamp.stamp.nanosec}
    header = {"stamp": stamp, "frame_id": update.stamp.frame_id}
    return json.dumps({"header": header} | update.to_dict())


def detections(vision_msgs: Any, header: Any, result: Result) -> Any:
    """A Detection2DArray. Attributes have no field there; the caption's JSON has them."""
    array = vision_msgs.Detection2DArray(header=header)
    for found in result.objects:
        detection = vision_msgs.Detection2D(header=header)
        guess = vision_msgs.ObjectHypothesisWithPose()
        guess.hypothesis.class_id, guess.hypothesis.score = found.label, found.score
        detection.results.append(guess)
        x0, y0, x1, y1 = found.box
        box = detection.bbox
        box.center.position.x, box.center.position.y = (x0 + x1) / 2, (y0 + y1) / 2
        box.size_x, box.size_y = x1 - x0, y1 - y0
        array.detections.append(detection)
    return array
