"""From results to ROS 2 messages. Each function is given the package of its message types."""

import json
from typing import Any

from cwatr.robotics.updates import Update
from cwatr.runtime.output.results import Box, DetectedObject, Result


def caption_json(header: Any, update: Update) -> str:
    """std_msgs has no text with a header, so the header goes inside."""
    stamp = {"sec": header.stamp.sec, "nanosec": header.stamp.nanosec}
    return json.dumps({"header": {"stamp": stamp, "frame_id": header.frame_id}} | update.to_dict())


def caption(cwatr_msgs: Any, header: Any, result: Result, unchanged: bool = False) -> Any:
    mentions = [vars(x) | {"box": _box(cwatr_msgs, x.box)} for x in result.mentions]
    return cwatr_msgs.Caption(
        header=header,
        text=result.text,
        score=float(result.score),
        reason=result.reason or "",
        tags=result.tags,
        objects=[_object(cwatr_msgs, found) for found in result.objects],
        mentions=[cwatr_msgs.Mention(**fields) for fields in mentions],
        embedding=result.embedding or [],
        width=result.size[0],
        height=result.size[1],
        unchanged=unchanged,
    )


def events(cwatr_msgs: Any, header: Any, update: Update) -> list[Any]:
    event = cwatr_msgs.Event
    return [
        event(header=header, type=kind, object=_object(cwatr_msgs, found))
        for kind, objects in ((event.GONE, update.gone), (event.APPEARED, update.appeared))
        for found in objects
    ]


def _object(cwatr_msgs: Any, found: DetectedObject) -> Any:
    fields = vars(found) | {"track": found.track or 0, "box": _box(cwatr_msgs, found.box)}
    return cwatr_msgs.DetectedObject(**fields)


def _box(cwatr_msgs: Any, box: Box) -> Any:
    return cwatr_msgs.Box(**dict(zip(("x_min", "y_min", "x_max", "y_max"), box, strict=True)))


def detections(vision_msgs: Any, header: Any, result: Result) -> Any:
    """A Detection2DArray, which has no field for attributes."""
    array = vision_msgs.Detection2DArray(header=header)
    for found in result.objects:
        detection = vision_msgs.Detection2D(header=header)
        detection.id = str(found.track or "")
        guess = vision_msgs.ObjectHypothesisWithPose()
        guess.hypothesis.class_id, guess.hypothesis.score = found.label, found.score
        detection.results.append(guess)
        x0, y0, x1, y1 = found.box
        box = detection.bbox
        box.center.position.x, box.center.position.y = (x0 + x1) / 2, (y0 + y1) / 2
        box.size_x, box.size_y = x1 - x0, y1 - y0
        array.detections.append(detection)
    return array
