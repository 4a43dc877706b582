"""Pack each picture's captions into one row: a tree, so that shared beginnings are fed once."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from cwatr.models.cwatr import Transformer
from cwatr.runtime.text.vocabulary import END, PAD, START


class Packed(NamedTuple):
    tokens: Tensor  # [pictures, T]
    seen: Tensor  # [pictures, T, T]: a token sees itself and those before it in its caption
    # One entry for each word and end token of each caption:
    places: Tensor  # the token before it, as an index into the flattened `tokens`
    targets: Tensor
    captions: Tensor  # its caption's number, counted over all pictures

    def target_columns(self, decoder: Transformer[Any], memory: Sequence[Tensor]) -> Tensor:
        """Where the decoder's scores have each target."""
        rows = self.places // self.tokens.shape[1]
        ranks = torch.arange(len(rows)) - torch.searchsorted(rows, rows)
        by_row = self.targets.new_zeros(len(self.tokens), int(ranks.max()) + 1)
        return decoder.columns_of(by_row.index_put((rows, ranks), self.targets), memory)[
            rows, ranks
        ]


def pack(pictures: Sequence[Sequence[Sequence[int]]]) -> Packed:
    trees: list[dict[tuple[int, int], int]] = []  # (parent's column, token) -> column
    entries, number = [], 0
    for row, captions in enumerate(pictures):
        trees.append({})
        for caption in captions:
            column = -1
            for token, target in zip((START, *caption), (*caption, END), strict=True):
                column = trees[-1].setdefault((column, token), len(trees[-1]))
                entries.append((row, column, target, number))
            number += 1
    length = max(map(len, trees))
    tokens = np.full((len(trees), length), PAD)
    seen = np.tile(np.eye(length, dtype=bool), (len(trees), 1, 1))
    for row, tree in enumerate(trees):
        for (parent, token), column in tree.items():
            tokens[row, column] = token
            if parent >= 0:
                seen[row, column] |= seen[row, parent]
    rows, columns, targets, numbers = np.array(entries).T
    fields = (tokens, seen, rows * length + columns, targets, numbers)
    return Packed(*(torch.tensor(field) for field in fields))
