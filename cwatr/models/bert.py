"""Start the CWATR decoder from BERT-base, with its WordPiece vocabulary."""

import re
from pathlib import Path

import torch
from huggingface_hub import hf_hub_download

from cwatr.models.cwatr import Decoder
from cwatr.runtime.store.hub import published_weights
from cwatr.runtime.text.english import ORIGIN_WORDS
from cwatr.runtime.text.vocabulary import SPECIAL_WORDS, Vocabulary

SOURCE = {
    "repository": "google-bert/bert-base-uncased",
    "revision": "86b5e0934494bd15c9632b12f734a8a67f723594",
    "sha256": "68d45e234eb4a928074dfd868cead0219ab85354cc53d20e772753c6bb9169d3",
}
_SPECIAL = dict(zip(SPECIAL_WORDS, ("[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]"), strict=True))
_SPEAKABLE = re.compile(r"(##)?[^\W_]+|##'")  # captions have no punctuation but "man's"
_LAYER = {
    "query": "attention.self.query",
    "output": "attention.output.dense",
    "after_attention": "attention.output.LayerNorm",
    "mlp.1": "intermediate.dense",
    "mlp.3": "output.dense",
    "after_mlp": "output.LayerNorm",
}
_REST = {
    "input_norm": "bert.embeddings.LayerNorm",
    "readout.0": "cls.predictions.transform.dense",
    "readout.2": "cls.predictions.transform.LayerNorm",
}


def _pieces() -> list[str]:
    file = hf_hub_download(SOURCE["repository"], "vocab.txt", revision=SOURCE["revision"])
    return Path(file).read_text("utf-8").rstrip("\n").split("\n")


def word_pieces() -> list[str]:
    return [p for p in _pieces() if _SPEAKABLE.fullmatch(p) and p not in ORIGIN_WORDS]


@torch.no_grad()
def load_bert(decoder: Decoder, vocabulary: Vocabulary) -> None:
    """A decoder with fewer layers takes BERT's first ones."""
    bert = {
        name.replace(".gamma", ".weight").replace(".beta", ".bias"): torch.tensor(value)
        for name, value in published_weights(SOURCE).items()
    }
    row_of = {piece: row for row, piece in enumerate(_pieces())}
    rows = [row_of[_SPECIAL.get(word, word)] for word in vocabulary.words]
    positions = bert["bert.embeddings.position_embeddings.weight"][: len(decoder.positions)]
    weights = {
        "words": bert["bert.embeddings.word_embeddings.weight"][rows],
        "positions": positions + bert["bert.embeddings.token_type_embeddings.weight"][0],
        "word_bias": bert["cls.predictions.bias"][rows],
    }
    for kind in ("weight", "bias"):
        weights |= {f"{ours}.{kind}": bert[f"{theirs}.{kind}"] for ours, theirs in _REST.items()}
        for depth in range(len(decoder.layers)):
            ours, theirs = f"stack.{depth}", f"bert.encoder.layer.{depth}"
            weights |= {
                f"{ours}.{a}.{kind}": bert[f"{theirs}.{b}.{kind}"] for a, b in _LAYER.items()
            }
            halves = [bert[f"{theirs}.attention.self.{half}.{kind}"] for half in ("key", "value")]
            weights[f"{ours}.key_value.{kind}"] = torch.cat(halves)
    # What is new starts as small as BERT's embeddings, or it would drown the words.
    for weight in (decoder.borrowed, *decoder.context.parameters()):
        weight.mul_(0.05)
    decoder.load_state_dict(decoder.state_dict() | weights)
