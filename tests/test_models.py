"""The PyTorch modules, and their agreement with the shipped graphs."""

import copy

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from transformers import Dinov2Model

from cwatr import ModelError
from cwatr.export import parity
from cwatr.export.parity import check_parity
from cwatr.models.config import BackboneConfig
from cwatr.models.context import ATTRIBUTE_FLOOR, attribute_set
from cwatr.models.cues import Affinity
from cwatr.models.detector import suppress, vote
from cwatr.models.regions import bin_weights, roi_crop
from cwatr.models.store import from_checkpoint
from cwatr.runtime.decoding.search import Rules, Search
from cwatr.runtime.engines.cpu import CpuBackend, CpuRun
from cwatr.runtime.pictures.reading import read_frame
from cwatr.runtime.store.bundle import BUNDLE, GRAPHS, Bundle, graph_file
from cwatr.runtime.store.checkpoint import Checkpoint
from cwatr.runtime.store.files import file_sha256
from cwatr.runtime.store.registry import MODELS
from cwatr.runtime.text import english
from cwatr.runtime.text.vocabulary import END
from cwatr.training.decoder.packing import pack


@pytest.fixture(scope="module")
def model():
    return from_checkpoint(Checkpoint.read(MODELS["small"].checkpoint)).requires_grad_(False)


def pixels_of(model, path):
    return torch.tensor(read_frame(path, model.config.backbone.side).pixels)[None]


def context_of(model, path):
    pixels = pixels_of(model, path)
    return model.perceive(model.backbone(pixels), pixels)


class Uncached:
    """A run that feeds each beam's whole history through the decoder at every step."""

    def __init__(self, decoder, context, beams):
        self.decoder, self.context, self.inputs = decoder, context, {}
        self.history = torch.zeros(beams, 0, dtype=torch.long)

    def step(self, inputs):
        self.inputs |= {name: torch.from_numpy(value) for name, value in inputs.items()}
        tokens = self.inputs["tokens"].T
        self.history = torch.cat([self.history[self.inputs["parents"][0]], tokens], dim=1)
        memory, bias = self.decoder.encode(self.context)
        seen = torch.ones(1, *self.history.shape[1:] * 2, dtype=torch.bool).tril()
        states = torch.cat([self.decoder(memory, bias, x[None], seen)[:, -1] for x in self.history])
        log_probs = self.decoder.next_word(states, tokens[:, 0])
        log_probs += self.inputs["logit_bias"]
        words = torch.cat([log_probs.topk(11).indices, self.inputs["forced"].T], dim=1)
        return log_probs.gather(1, words)[None].numpy(), words[None].numpy()


def caption_of(model, context, beams, bias=None):
    search = Search(model.vocabulary, model.config.decoder.max_tokens)
    (found,) = search(Uncached(model.decoder, context, beams), 1, Rules(beams), bias)[0]
    return model.vocabulary.decode(found.tokens), found.log_prob


@pytest.mark.parametrize("beams", [1, 3])
def test_cached_onnx_gives_the_tokens_of_uncached_pytorch(model, bundle, photos, beams):
    backend = CpuBackend(bundle.graphs("fp32"), threads=1)
    search = Search(bundle.vocabulary, bundle.max_tokens)
    for path in photos.values():
        text, score = caption_of(model, context_of(model, path), beams)
        run = CpuRun(backend.graphs, pixels_of(model, path).numpy())
        (found,) = search(run, 1, Rules(beams))[0]
        assert bundle.vocabulary.decode(found.tokens) == text
        assert found.log_prob == pytest.approx(score, abs=1e-3)


def test_shipped_templates_are_in_step_with_the_source(model, bundle):
    assert max(errors["fp32"] for errors in check_parity(model, bundle).values()) < 1e-3


def test_parity_check_notices_a_changed_model(model, bundle):
    model = copy.deepcopy(model)
    model.detector.centres += 0.01
    with pytest.raises(ModelError, match="detector graph in fp32 differs"):
        check_parity(model, bundle)


@pytest.mark.parametrize("graph", GRAPHS)
def test_parity_check_notices_an_int8_layer_with_a_wrong_scale(
    model, bundle_copy, graph, monkeypatch
):
    monkeypatch.setattr(parity, "TOLERANCES", {"int8-cpu": parity.TOLERANCES["int8-cpu"]})
    file = bundle_copy / graph_file(graph, "int8-cpu")
    broken = onnx.load(file, load_external_data=False)
    scale = next(x for x in broken.graph.initializer if x.name.endswith(":scale"))
    scale.raw_data = (onnx.numpy_helper.to_array(scale) * 2).tobytes()  # as for 8 bits, not 7
    file.unlink()
    onnx.save(broken, file)
    manifest = BUNDLE.read(bundle_copy)
    manifest["files"][file.name] = file_sha256(file)
    with pytest.raises(ModelError, match=f"{graph} graph in int8-cpu differs"):
        check_parity(model, Bundle(bundle_copy, manifest))


def test_the_cup_is_a_cup(model, photos):
    """In PyTorch, where no rounding to 8 bits can put "bowl" first."""
    labels = context_of(model, photos["coffee"]).labels[0, :2]
    assert [model.vocabulary.classes[label] for label in labels] == ["cup", "spoon"]


def test_backbone_is_the_publishers(model, photos):
    config, pixels = model.config.backbone, pixels_of(model, photos["cat"])
    original = Dinov2Model.from_pretrained(config.repository, revision=config.revision)
    image = (pixels / 255 - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor(
        [0.229, 0.224, 0.225]
    )
    expected = original(image.permute(0, 3, 1, 2)).last_hidden_state
    torch.testing.assert_close(
        model.backbone(pixels)[..., -config.width :], expected, atol=2e-3, rtol=0
    )


@pytest.mark.parametrize("colour", ["red", "blue", "green", "yellow"])
def test_the_caption_names_the_colour_in_its_context(model, photos, colour):
    context = context_of(model, photos["motorcycle"])
    context.attribute_scores[:] = 0
    context.attributes[0, 0] = model.vocabulary.attributes.index(colour)
    context.attribute_scores[0, 0] = 0.95
    words = caption_of(model, context, beams=3)[0].split()
    assert [word for word in words if english.is_colour(word)][:1] == [colour]


def test_packed_captions_do_not_see_each_other(model, photos):
    memory, bias = model.decoder.encode(context_of(model, photos["cat"]))

    def states(*captions):
        packed = pack([captions])
        return model.decoder(memory, bias, packed.tokens, packed.seen)[0, packed.places]

    captions = [9, 20, 31], [12, 40], [9, 20, 7]
    apart = torch.cat([states(caption) for caption in captions])
    torch.testing.assert_close(states(*captions), apart, atol=1e-3, rtol=1e-4)
    assert pack([captions]).tokens.shape == (1, 7)  # what they share is fed once


def test_step_takes_a_bias_and_a_forced_word_and_keeps_the_rules(model, photos):
    state = model.decoder.prefill(context_of(model, photos["astronaut"]), beams=3)
    black, with_, a, man, zebra = model.vocabulary.encode("black with a man zebra".split())
    bias = torch.zeros(1, len(model.vocabulary.words))
    bias[0, zebra] = 100
    tokens, forced = torch.tensor([[black, with_, a]]), torch.tensor([[man, END, man]])
    start = torch.zeros(1, dtype=torch.long)
    log_probs, words, *_ = model.decoder.step(tokens, tokens * 0, start, bias, forced, *state)
    assert (words[..., 0] == zebra).all()
    assert torch.equal(words[..., -1], forced)
    assert (log_probs[0, :, -1] < -1e3).tolist() == [True, True, False]


@given(st.integers(0, 2**32))
def test_attribute_set_follows_the_papers_rule(seed):
    confidences = np.random.default_rng(seed).random((6, 4), np.float32)
    expected = []
    for row in confidences:
        free = [a for a in np.argsort(-row) if a not in expected and row[a] >= ATTRIBUTE_FLOOR]
        expected.append(free[0] if free else None)
    attributes, scores = attribute_set(torch.from_numpy(confidences)[None])
    assert [a if s else None for a, s in zip(attributes[0], scores[0], strict=True)] == expected


@given(st.floats(0, 1), st.floats(0, 1), st.integers(1, 8))
def test_each_bin_averages(low, size, bins):
    weights = bin_weights(torch.tensor(low), torch.tensor(low + size), bins, 14)
    torch.testing.assert_close(weights.sum(-1), torch.ones(bins), atol=1e-3, rtol=0)


def test_roi_crop_is_the_boxs_pixels():
    image = torch.rand(1, 16, 16, 3, generator=torch.Generator().manual_seed(0))
    crop = roi_crop(image, torch.tensor([[[0.5, 0.25, 0.75, 0.5]]]), 4)
    torch.testing.assert_close(crop.reshape(4, 4, 3), image[0, 4:8, 8:12])


def test_suppression_drops_only_duplicates():
    boxes = torch.tensor(
        [[[0, 0, 0.4, 0.4], [0, 0, 0.4, 0.35], [0, 0, 0.4, 0.25], [0.6, 0.6, 1, 1]]]
    )
    scores = suppress(boxes, torch.tensor([[0.9, 0.8, 0.7, 0.6]]), torch.tensor([[1, 1, 2, 1]]))
    assert scores[0].tolist() == pytest.approx([0.9, 0, 0.7, 0.6])


def test_voting_averages_an_objects_boxes_and_spares_its_neighbour():
    same, beside = [[0, 0, 0.4, 0.4], [0, 0, 0.4, 0.3]], [0.1, 0, 0.6, 0.4]
    boxes = torch.tensor([[*same, beside, [0, 0, 0.4, 0.25]]])
    voted, scores = vote(boxes, torch.tensor([[0.9, 0.8, 0.7, 0.1]]), torch.tensor([[1, 1, 3, 2]]))
    assert voted[0, 0].tolist() == pytest.approx([0, 0, 0.4, (0.9 * 0.4 + 0.6 * 0.3) / 1.5])
    torch.testing.assert_close(voted[0, 2:], boxes[0, 2:])
    assert scores[0].tolist() == pytest.approx([0.9, 0, 0.7, 0.04])
    _, scores = vote(boxes[:, ::2], torch.tensor([[0.9, 0.7]]), torch.tensor([[1, 1]]))
    assert 0.2 < scores[0, 1] < 0.4


@given(st.integers(0, 2**32))
def test_affinity_is_the_cosine_with_each_neighbour(seed):
    affinity = Affinity(BackboneConfig(width=6, grid=4, taps=(1,)), reach=1, width=9)
    torch.nn.init.eye_(affinity.embed.weight)
    patches = torch.randn(1, 16, 6, generator=torch.Generator().manual_seed(seed))
    grid = (patches - patches.mean(1)).view(4, 4, 6)
    found = affinity(patches)[0].view(4, 4, 3, 3) / 3
    for row, column, down, across in np.ndindex(4, 4, 3, 3):
        y, x = row + down - 1, column + across - 1
        inside = 0 <= y < 4 and 0 <= x < 4
        wanted = torch.cosine_similarity(grid[row, column], grid[y, x], 0) if inside else 0
        assert abs(found[row, column, down, across] - wanted) < 1e-4
