"""Files for other tools: COCO's results, and a card that describes the parts to `datasets`."""

import json
import re
from array import array
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from cwatr.batch.columns import dataset_card
from cwatr.batch.items import Record
from cwatr.batch.parts import parts_in, read_part
from cwatr.batch.sources import address_of
from cwatr.runtime.store.files import atomically, write_atomically
from cwatr.runtime.store.staging import folder_lock

_COCO_NAME = re.compile(r"(?:COCO_[a-z]+\d{4}_)?(\d{1,18})")


def write_dataset_card(out: Path) -> None:
    write_atomically(out / ".huggingface.yaml", json.dumps(dataset_card(), indent=1).encode())


def write_coco_results(out: Path) -> None:
    """An id is the number in a COCO file's name if no other picture has it, and else the source."""
    with folder_lock(out), atomically(out / "results.json") as file:
        parts = parts_in(out, ["part"])[::-1]  # other ranks may add more meanwhile
        numbers = array("q", (number for _, number in _numbered(parts) if number is not None))
        distinct, counts = np.unique(numbers, return_counts=True)
        shared, separator = set(distinct[counts > 1].tolist()), "["
        for record, number in _numbered(parts):
            id_ = record["source"] if number is None or number in shared else number
            entry = {"image_id": id_, "caption": record["text"], "source": record["source"]}
            file.write(f"{separator}\n{json.dumps(entry)}".encode())
            separator = ","
        file.write(b"[]\n" if separator == "[" else b"\n]\n")


def _numbered(parts: list[Path]) -> Iterator[tuple[Record, int | None]]:
    for part in parts:
        for record in read_part(part):
            name = record.get("key") or address_of(record["source"])
            number = _COCO_NAME.fullmatch(Path(name).stem)
            yield record, int(number[1]) if number else None
