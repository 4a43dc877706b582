"""The shipped `base`: subjects outside COCO, the user's names, embeddings and the lexicon."""

import numpy as np
import pytest
from PIL import Image, ImageDraw

from cwatr import Captioner, UsageError
from cwatr.runtime.names import text_tower
from cwatr.runtime.store.registry import MODELS, find_model
from cwatr.runtime.text.english import ORIGIN_WORDS


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CWATR_CACHE", str(tmp_path_factory.mktemp("base")))
        return Captioner.load("base", device="cpu")


def test_it_is_the_default_and_fits_in_the_package(monkeypatch):
    monkeypatch.delenv("CWATR_MODEL")
    assert find_model(None) == MODELS["base"]
    assert sum(file.stat().st_size for file in MODELS["base"].checkpoint.iterdir()) <= 30e6


@pytest.mark.parametrize(
    ("photo", "names"),
    [
        ("astronaut", {"astronaut", "spacesuit"}),
        ("rocket", {"rocket", "launch"}),
        ("cat", {"cat", "kitten"}),
    ],
)
def test_it_names_the_subject(base, photos, photo, names):
    assert names & set(base.caption(photos[photo]).text.split())


def test_it_calls_a_page_of_text_what_it_is(base):
    page = Image.new("RGB", (600, 800), "white")
    words = "the of and to in that it was for on are with they be at one have this from".split()
    random = np.random.default_rng(0)
    for line in range(36):
        text = " ".join(random.choice(words, 19))
        ImageDraw.Draw(page).text((40, 40 + 20 * line), text, "black", font_size=15)
    assert {"page", "text", "document"} & set(base.caption(page).text.split())


def test_a_given_name_gets_a_box_a_tag_and_a_mention(base, photos):
    result = base.caption(photos["motorcycle"], names=["Motorbike", "forklift"])
    assert result.objects[0].label == "Motorbike"
    assert "Motorbike" in result.tags
    assert "motorbike" in result.text
    assert "Motorbike" in [mention.label for mention in result.mentions]
    assert "forklift" not in [*result.text.split(), *result.tags]


def test_a_name_outside_the_lexicon_is_embedded_once(base, photos, monkeypatch):
    asked, embedding = [], base.caption(photos["rocket"], embeddings=True).embedding

    def embed(texts):
        asked.extend(texts)
        return np.array([embedding] * len(texts), np.float32)

    monkeypatch.setattr(text_tower, "embed_texts", embed)
    for names in (["zorbo"], ["zorbo", "hammer"]):
        assert base.caption(photos["rocket"], names=names).tags[0] == "zorbo"
    assert asked == ["a photo of a zorbo."]


def test_embeddings_have_unit_length_and_find_a_smaller_copy(base, photos):
    copy = Image.open(photos["coffee"]).reduce(3)
    results = base.caption_batch([copy, *photos.values()], embeddings=True)
    first, *others = np.array([result.embedding for result in results])
    assert np.linalg.norm(first) == pytest.approx(1, abs=1e-3)
    assert [*photos][np.argmax(others @ first)] == "coffee"


def test_small_says_to_use_base(captioner, photos):
    for controls in ({"names": ["pallet"]}, {"embeddings": True}):
        with pytest.raises(UsageError, match="base"):
            captioner.caption(photos["cat"], **controls)


def test_the_lexicon_guesses_nothing_about_people():
    vocabulary = MODELS["base"].bundle().vocabulary
    words = {word for name in vocabulary.lexicon for word in name.text.split()}
    guesses = "nun monk priest rabbi muslim jew hijab burka turban patient beggar dwarf nurse"
    assert words.isdisjoint(ORIGIN_WORDS)
    assert set(vocabulary.tags).isdisjoint(guesses.split())
    assert set(vocabulary.classes) <= set(vocabulary.tags)


def test_the_text_tower_agrees_with_transformers(tmp_path):
    import torch
    import transformers
    from safetensors import safe_open
    from safetensors.torch import save_file

    torch.manual_seed(0)
    sizes = transformers.SiglipTextConfig(vocab_size=50, hidden_size=48, intermediate_size=64)
    model, tokens = transformers.SiglipTextModel(sizes).eval(), torch.randint(50, (3, 64))
    weights = {name.removeprefix("text_model."): x for name, x in model.state_dict().items()}
    save_file(weights, tmp_path / "text.safetensors")
    with safe_open(tmp_path / "text.safetensors", "numpy") as stored:
        ours = text_tower._forward(tokens.numpy(), stored)
    assert np.abs(ours - model(tokens).pooler_output.detach().numpy()).max() < 1e-4
