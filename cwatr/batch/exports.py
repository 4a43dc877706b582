"""What is made from records besides the parts: .txt sidecars and a COCO results file."""

import errno
import json
import os
import re
from contextlib import closing
from pathlib import Path
from urllib.parse import quote

from cwatr.batch.items import Record, cause_of, failed, is_remote
from cwatr.batch.keyset import KeySet
from cwatr.batch.parts import read_part
from cwatr.batch.progress import Summary
from cwatr.runtime.pictures.folders import pictures_named
from cwatr.runtime.store.files import atomically, sha256, write_atomically
from cwatr.runtime.store.staging import folder_lock

_COCO_NAME = re.compile(r"(?:COCO_[a-z]+\d{4}_)?(\d{1,18})")


def write_sidecar(record: Record, out: Path, overwrite: bool, summary: Summary) -> Record:
    """Gives the record to commit: an error if this one file cannot be written."""
    text = f"{record['text']}\n".encode()
    try:
        if "shard" in record or is_remote(record["source"]):
            sidecar = _in_output(record, out)
        else:
            sidecar = _beside(record["source"], summary)
        if overwrite or not os.path.lexists(sidecar):
            write_atomically(sidecar, text)
        elif not sidecar.is_file() or sidecar.read_bytes() != text:  # else ours, from a killed run
            summary.sidecars_kept += 1
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise
        fields: Record = {
            name: record[name] for name in ("source", "shard", "key") if name in record
        }
        return failed(fields, f"cannot write its sidecar ({cause_of(error)})").fields
    return record


def _beside(source: str, summary: Summary) -> Path:
    if "\\x" in source and not os.path.exists(source):  # its name is not UTF-8
        raw = re.sub(
            rb"\\x([89a-f][0-9a-f])", lambda m: bytes([int(m[1], 16)]), os.fsencode(source)
        )
        source = os.fsdecode(raw)
    stem = os.path.splitext(source)[0]
    if all(os.path.samefile(other, source) for other in pictures_named(stem)):
        return Path(f"{stem}.txt")
    summary.sidecars_renamed += 1
    return Path(f"{source}.txt")


def _in_output(record: Record, out: Path) -> Path:
    """Names come from strangers' archives, so each is one escaped piece of a path."""
    parent = record.get("shard") or record["source"].rpartition("/")[0]
    name = quote(record["source"][len(parent) :].lstrip(":/"), safe="")
    name = name if len(name) < 200 else f"{name[:150]}-{sha256(name.encode())[:16]}"
    folder = (
        out / "txt" / f"{quote(Path(parent).name, safe='')[:80]}-{sha256(parent.encode())[:12]}"
    )
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{name}.txt"


def write_coco_results(out: Path) -> None:
    """From all parts. An id is the number in a COCO file's name; failing that, the source."""
    with folder_lock(out), closing(KeySet()) as used, atomically(out / "results.json") as file:
        separator = "["
        for part in sorted(out.glob("part-*.jsonl")):
            for record in read_part(part):
                number = _COCO_NAME.fullmatch(Path(record.get("key") or record["source"]).stem)
                unique = number and used.add(int(number[1]).to_bytes(8, "big"))
                id_ = int(number[1]) if number and unique else record["source"]
                entry = {"image_id": id_, "caption": record["text"], "source": record["source"]}
                file.write(f"{separator}\n{json.dumps(entry)}".encode())
                separator = ","
        file.write(b"[]\n" if separator == "[" else b"\n]\n")
