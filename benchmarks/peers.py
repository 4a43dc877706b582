"""More systems for `speed.py --all`. Each is a function from a file's path to its tokens or text.

Where the weights are random the output means nothing, so 12 tokens are forced, as a caption has.
"""

import numpy as np
import torch
import transformers as hf
from torch import nn

from cwatr.export.templates import trace
from cwatr.models.backbone import Backbone
from cwatr.models.config import BackboneConfig, DecoderConfig
from cwatr.models.cwatr import Layer
from cwatr.models.store import from_checkpoint
from cwatr.runtime.build.graphs import fill
from cwatr.runtime.build.int8 import to_dynamic_int8
from cwatr.runtime.engines.cpu import CpuGraph
from cwatr.runtime.pictures.reading import read_frame
from cwatr.runtime.store.checkpoint import Checkpoint
from cwatr.runtime.store.registry import MODELS
from cwatr.runtime.text.vocabulary import END, START

TOKENS = 12


def _greedy(model, side):
    model.eval()

    def caption(path):
        pixels = torch.tensor(read_frame(path, side).pixels).permute(2, 0, 1)[None] / 127.5 - 1
        lengths = {"min_new_tokens": TOKENS, "max_new_tokens": TOKENS}
        return model.generate(pixel_values=pixels, do_sample=False, **lengths)

    return caption


def git_base():
    return _greedy(hf.GitForCausalLM(hf.GitConfig()), 224)


def vit_gpt2():
    config = hf.VisionEncoderDecoderConfig.from_encoder_decoder_configs(
        hf.ViTConfig(), hf.GPT2Config()
    )
    model = hf.VisionEncoderDecoderModel(config)
    model.generation_config.decoder_start_token_id = model.generation_config.pad_token_id = 50256
    return _greedy(model, 224)


def blip_base():
    return _greedy(
        hf.BlipForConditionalGeneration(hf.BlipConfig(vision_config={"image_size": 384})), 384
    )


class Git(nn.Module):
    """GIT-base's shapes in cwatr's layers, so that it gets the same fused INT8 operators."""

    def __init__(self):
        super().__init__()
        self.vision = Backbone(
            BackboneConfig(width=768, heads=12, patch=16, pretrained_grid=14, taps=(12,))
        )
        self.projection = nn.Sequential(nn.Linear(768, 768), nn.LayerNorm(768))
        sizes = DecoderConfig(768, heads=12, hidden=3072, bert=True)
        self.layers = nn.ModuleList(Layer(sizes) for _ in range(6))
        self.words, self.output = nn.Embedding(30522, 768), nn.Linear(768, 30522)

    def prefill(self, pixels):
        x, cache = self.projection(self.vision(pixels)), []
        for layer in self.layers:  # the last one's output is never read, so the export drops it
            cache += layer.remember(x)
            x = layer(x, x, *cache[-2:], torch.zeros(1, 1, 1))
        return cache

    def step(self, token, *past):
        x, cache = self.words(token), []
        for depth, layer in enumerate(self.layers):
            pairs = zip(past[2 * depth : 2 * depth + 2], layer.remember(x), strict=True)
            cache += [torch.cat(pair, dim=2) for pair in pairs]
            x = layer(x, x, *cache[-2:], torch.zeros(1, 1, 1))
        return [self.output(x).argmax(-1), *cache]


def git_base_onnx():
    model, state = Git().eval(), [f"state_{index}" for index in range(12)]
    weights = {name: value.numpy() for name, value in model.state_dict().items()}

    def graph(call, inputs, outputs):
        axes = {name: {2: "past"} if name in state else {} for name in inputs}
        template = trace(model, call, inputs, outputs, axes)
        int8 = to_dynamic_int8(fill(template, weights)).SerializeToString()
        return CpuGraph(int8, torch.get_num_threads())

    prefill = graph(
        model.prefill, {"pixels": torch.zeros(1, 224, 224, 3, dtype=torch.uint8)}, state
    )
    inputs = {"token": torch.zeros(1, 1, dtype=torch.long)}
    inputs |= {name: torch.zeros(1, 12, 197, 64) for name in state}
    step = graph(model.step, inputs, [f"next_{name}" for name in inputs])

    def caption(path):
        tensors = prefill({"pixels": read_frame(path, 224).pixels[None]})
        tensors["token"] = np.zeros((1, 1), np.int64)
        return [(tensors := step(tensors))["token"].item() for _ in range(TOKENS)]

    return caption


def cwatr_eager():
    """Greedy, and each word runs the context and the caption so far again, as OSCAR does."""
    model = from_checkpoint(Checkpoint.read(MODELS["small"].checkpoint))
    decoder = model.decoder

    def caption(path):
        pixels = torch.tensor(read_frame(path, model.config.backbone.side).pixels)[None]
        context, tokens = model.perceive(model.backbone(pixels), pixels), [START]
        while tokens[-1] != END and len(tokens) <= decoder.config.max_tokens:
            row, seen = torch.tensor([tokens]), torch.ones(1, len(tokens), len(tokens)).tril() > 0
            states = decoder(*decoder.encode(context), row, seen)
            tokens.append(decoder.next_word(states[:, -1], row[:, -1]).argmax().item())
        return model.vocabulary.decode(tokens)

    return caption


PEERS = {
    "small in eager PyTorch, greedy, no cache": cwatr_eager,
    "GIT-base, ONNX Runtime INT8 with a KV cache (random weights)": git_base_onnx,
    "GIT-base, transformers (random weights)": git_base,
    "ViT-GPT2, transformers (random weights)": vit_gpt2,
    "BLIP-base, transformers (random weights)": blip_base,
}
