"""The node's parameters, and the values that ROS may give for them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from cwatr.robotics.frames import ENCODINGS
from cwatr.runtime.errors import UsageError
from cwatr.runtime.options import OPTIONS, Controls, Option


class Parameter(NamedTuple):
    default: Any  # ROS has no None, so "", 0 and [""] stand for it
    help: str
    is_live: bool = False  # it can change while the model is loaded


def _ros_default(option: Option) -> Any:
    if option.is_list:
        return [""]
    return option.default if option.default is not None else 0 if option.type is int else ""


CONTROLS = tuple(Controls.__annotations__)
PARAMETERS = {
    **{name: Parameter(_ros_default(x), x.help, name in CONTROLS) for name, x in OPTIONS.items()},
    "autostart": Parameter(True, "configure and activate without a lifecycle manager"),
    "compressed": Parameter(False, "subscribe to image/compressed"),
    "reliable": Parameter(False, "subscribe reliably; best effort hears both kinds of publisher"),
    "steady": Parameter(True, "change the caption only when the scene changes"),
    "skip_unchanged": Parameter(False, "without `steady`, reuse a still scene's result"),
    "objects_only": Parameter(False, "objects and events, but no captions"),
    "encoding": Parameter("", "what the frames are, if their own encoding does not say", True),
    "bits": Parameter(0, "how many of 16 bits the sensor fills", True),
    "no_frames_seconds": Parameter(5.0, "silence before a warning", True),
}


def checked(name: str, value: Any) -> Any:
    """In the type of its default. YAML makes 5 an integer, and a list of one word a string."""
    default = PARAMETERS[name].default
    kind = type(default)
    if kind is list and isinstance(value, str):
        value = value.split(",")
    elif type(value) is int and kind in (float, str):
        value = kind(value)
    if type(value) is not kind:
        raise UsageError(f"{name} takes a value like {default!r}, not {value!r}")
    if name in OPTIONS and (option := option_of(name, value)) is not None:
        OPTIONS[name].check(name, option)
    if name == "encoding" and value and value.lower() not in ENCODINGS:
        raise UsageError(f"encoding must be one of {', '.join(ENCODINGS)}, not {value!r}")
    if name == "bits" and value and not 8 <= value <= 16:
        raise UsageError(f"bits must be from 8 to 16, not {value}")
    if name == "no_frames_seconds" and not value > 0:
        raise UsageError(f"no_frames_seconds must be above 0, not {value}")
    return value


def option_of(name: str, value: Any) -> Any:
    """As `Captioner.load` takes it."""
    if isinstance(value, list):
        return [each for each in value if each != ""] or None
    return None if value in ("", PARAMETERS[name].default) else value


def controls_of(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: option_of(name, values[name]) for name in CONTROLS}


def load_options_of(values: Mapping[str, Any]) -> dict[str, Any]:
    return {name: option_of(name, values[name]) for name in OPTIONS if name not in CONTROLS}
