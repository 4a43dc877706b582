"""A lexicon with its text embeddings, and the file that holds one."""

import json
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor

from cwatr.runtime.errors import DataError
from cwatr.runtime.text.lexicon import Name, read_names

FORMAT_VERSION = 1


class Lexicon(NamedTuple):
    names: tuple[Name, ...]
    embeddings: Tensor  # [names, width], of unit length
    listed: Tensor  # [names]: whether a list of things in pictures has it, and not WordNet alone

    def write(self, file: Path) -> None:
        notes = {"format": str(FORMAT_VERSION), "names": json.dumps(self.names)}
        save_file({"embeddings": self.embeddings.half(), "listed": self.listed}, file, notes)

    @classmethod
    def read(cls, file: Path) -> "Lexicon":
        try:
            with safe_open(file, "numpy") as stored:
                notes = stored.metadata() or {}
                embeddings, listed = map(stored.get_tensor, ("embeddings", "listed"))
        except (OSError, SafetensorError) as error:
            raise DataError(f"{file} is no lexicon ({error})") from error
        if notes.get("format") != str(FORMAT_VERSION):
            raise DataError(f"{file} was written by a newer cwatr: upgrade, or build it again")
        names = read_names(json.loads(notes["names"]))
        return cls(names, torch.tensor(embeddings).float(), torch.tensor(listed))
