"""The controls as query parameters."""

from collections.abc import Iterable
from typing import Any

from cwatr.runtime.errors import UsageError
from cwatr.runtime.options import OPTIONS, Controls

CONTROLS = {name: OPTIONS[name] for name in Controls.__annotations__}
Query = tuple[tuple[str, Any], ...]  # the given controls, checked: equal ones can share a batch
_SWITCH = {"true": True, "1": True, "false": False, "0": False}


def read_query(parameters: Iterable[tuple[str, str]]) -> Query:
    texts: dict[str, list[str]] = {}
    for name, text in parameters:
        if name not in CONTROLS:
            raise UsageError(f"unknown parameter {name!r}: the controls are {', '.join(CONTROLS)}")
        texts.setdefault(name, []).append(text)
    return tuple((name, _value(name, texts[name])) for name in sorted(texts))


def _value(name: str, texts: list[str]) -> Any:
    option = CONTROLS[name]
    if option.is_list:
        return tuple(option.check(name, [*filter(None, texts)]))
    if len(texts) > 1:
        raise UsageError(f"{name} is given more than once")
    try:
        value = _SWITCH[texts[0].lower()] if option.type is bool else option.type(texts[0])
    except (KeyError, ValueError):
        value = texts[0]  # the check names what it takes
    return option.check(name, value)
