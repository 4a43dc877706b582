"""The OpenAPI description, made from the definitions of the options and of the result."""

from dataclasses import is_dataclass
from types import NoneType, UnionType
from typing import Any, get_args, get_origin, get_type_hints

from cwatr import __version__
from cwatr.runtime.options import Option
from cwatr.runtime.output.results import Result
from cwatr.serve.limits import MAX_FILES
from cwatr.serve.query import CONTROLS

CAPTION_PATH = "/v1/caption"
Json = dict[str, Any]

_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", NoneType: "null"}
_LEFT_OUT_IF_NONE = ("embedding", "track")
_ERRORS = {
    400: "A control or the form is invalid, or a name would need a download.",
    401: "The token is missing or wrong.",
    403: "The call came from another origin, or under an unknown host name.",
    408: "The request came too slowly.",
    413: "Too many bytes, files or pixels.",
    415: "The body has a Content-Encoding.",
    422: "A picture cannot be read.",
    500: "The device or the model failed.",
    503: "The server is loading, busy or stopping. Try again later.",
}


def description() -> Json:
    result, error = ({"$ref": f"#/components/schemas/{name}"} for name in ("Result", "Error"))
    picture = {"type": "string", "format": "binary"}
    form = _object({"file": _array(picture) | {"minItems": 1, "maxItems": MAX_FILES}})
    caption = {
        "operationId": "caption",
        "summary": "Caption the picture that is the body, or each file of a form",
        "parameters": [_parameter(*each) for each in CONTROLS.items()],
        "requestBody": {
            "required": True,
            "content": {
                "application/octet-stream": {"schema": picture},
                "multipart/form-data": {"schema": form},
            },
        },
        "responses": {
            "200": _reply("A result, or for a form a list.", {"oneOf": [result, _array(result)]}),
            **{str(status): _reply(text, error) for status, text in _ERRORS.items()},
        },
    }
    status = _object({"status": {"enum": ["loading", "ready", "stopping"]}})
    health = {
        "operationId": "health",
        "security": [],
        "responses": {
            "200": _reply("The model is warm.", status),
            "503": _reply("Not so.", status),
        },
    }
    text = {"description": "For Prometheus.", "content": {"text/plain": {"schema": _schema(str)}}}
    failed = _object({"source": _schema(str), "error": _schema(str)})
    problem = {"error": _schema(str), "results": _array({"oneOf": [result, failed]})}
    return {
        "openapi": "3.1.0",
        "info": {"title": "cwatr", "version": __version__},
        "security": [{}, {"token": []}],
        "paths": {
            CAPTION_PATH: {"post": caption},
            "/health": {"get": health},
            "/metrics": {"get": {"operationId": "metrics", "responses": {"200": text}}},
        },
        "components": {
            "schemas": {"Result": _schema(Result), "Error": _object(problem, ("results",))},
            "securitySchemes": {"token": {"type": "http", "scheme": "bearer"}},
        },
    }


def _parameter(name: str, option: Option) -> Json:
    """It has no default, as the server's own options give that."""
    schema = _schema(option.type)
    if option.is_list:
        schema = _array(schema)
    elif "|" in option.metavar:
        schema["enum"] = option.metavar.split("|")
    return {"name": name, "in": "query", "description": option.help, "schema": schema}


def _schema(kind: Any) -> Json:
    if is_dataclass(kind):
        fields = {name: _schema(hint) for name, hint in get_type_hints(kind).items()}
        return _object(fields, _LEFT_OUT_IF_NONE)
    origin, parts = get_origin(kind), [*map(_schema, get_args(kind))]
    if origin is UnionType:
        return {"anyOf": parts}
    if origin is dict:
        return {"type": "object", "additionalProperties": parts[1]}
    if origin is tuple:
        return _array(parts[0]) | {"minItems": len(parts), "maxItems": len(parts)}
    return _array(parts[0]) if origin is list else {"type": _TYPES[kind]}


def _object(properties: Json, optional: tuple[str, ...] = ()) -> Json:
    required = [name for name in properties if name not in optional]
    return {"type": "object", "properties": properties, "required": required}


def _array(items: Json) -> Json:
    return {"type": "array", "items": items}


def _reply(text: str, schema: Json) -> Json:
    return {"description": text, "content": {"application/json": {"schema": schema}}}
