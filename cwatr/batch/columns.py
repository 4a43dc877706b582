"""The columns of a job's records, for the tools that read them as one table."""

from typing import Any

# A type is a name, a list with the type of its elements, or a dictionary of fields.
_BOX, _TEXTS = ["float64"], ["string"]
COLUMNS: dict[str, Any] = {
    **dict.fromkeys(("source", "shard", "key", "error", "text", "reason"), "string"),
    "score": "float64",
    "size": ["int32"],
    "tags": _TEXTS,
    "keywords": [{"word": "string", "score": "float64"}],  # `datasets` cannot read a Parquet map
    "objects": [{"label": "string", "score": "float64", "box": _BOX, "attributes": _TEXTS}],
    "mentions": [
        {"text": "string", "start": "int32", "end": "int32", "label": "string"}
        | {"box": _BOX, "objects": ["int32"]}
    ],
    "captions": [{"text": "string", "score": "float64"}],
    "embedding": ["float32"],
}


def parquet_schema() -> Any:
    import pyarrow as pa

    def arrow(kind: Any) -> Any:
        if isinstance(kind, dict):
            return pa.struct({name: arrow(each) for name, each in kind.items()})
        return pa.list_(arrow(kind[0])) if isinstance(kind, list) else pa.type_for_alias(kind)

    return pa.schema(arrow(COLUMNS))


def dataset_card() -> dict[str, Any]:
    """For JSON Lines. Without it, `datasets` guesses the types from the first part alone."""

    def features(fields: dict[str, Any]) -> list[dict[str, Any]]:
        return [{"name": name} | feature(kind) for name, kind in fields.items()]

    def feature(kind: Any) -> dict[str, Any]:
        if not isinstance(kind, list):
            return {"dtype": kind}
        return {"list": features(kind[0]) if isinstance(kind[0], dict) else kind[0]}

    files = [{"split": "train", "path": "*.jsonl"}]
    return {
        "configs": [{"config_name": "default", "data_files": files}],
        "dataset_info": {"features": features(COLUMNS | {"keywords": "json"})},
    }
