"""The files that hold records: JSON Lines or Parquet."""

import io
import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from cwatr.batch.items import Record
from cwatr.runtime.errors import DataError
from cwatr.runtime.store.files import write_atomically


def write_part(path: Path, records: Sequence[Record]) -> None:
    if path.suffix == ".jsonl":
        write_atomically(path, "".join(json.dumps(record) + "\n" for record in records).encode())
        return
    import pyarrow as pa
    from pyarrow.parquet import write_table

    data = io.BytesIO()
    write_table(pa.Table.from_pylist(records, _schema()), data, compression="zstd")
    write_atomically(path, data.getvalue())


def read_part(path: Path) -> Iterator[Record]:
    try:
        if path.suffix == ".jsonl":
            with path.open("rb") as file:
                yield from map(json.loads, filter(bytes.strip, file))
        else:
            from pyarrow.parquet import read_table

            yield from read_table(path).to_pylist()
    except ValueError as error:
        raise DataError(f"{path} is damaged: delete it, and its pictures are done again") from error


def _schema() -> Any:
    """The same for every part, so that a folder reads as one table."""
    import pyarrow as pa

    text, number, whole = pa.string(), pa.float64(), pa.int32()
    box, texts = pa.list_(number), pa.list_(text)
    mention = {"text": text, "start": whole, "end": whole, "label": text, "box": box}
    return pa.schema(
        dict.fromkeys(("source", "shard", "key", "error", "text", "reason"), text)
        | {
            "score": number,
            "size": pa.list_(whole),
            "tags": texts,
            "keywords": pa.map_(text, number),
            "objects": pa.list_(
                pa.struct({"label": text, "score": number, "box": box, "attributes": texts})
            ),
            "mentions": pa.list_(pa.struct(mention | {"objects": pa.list_(whole)})),
            "captions": pa.list_(pa.struct({"text": text, "score": number})),
        }
    )
