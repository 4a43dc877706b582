"""The user's own names, as more entries of a model's lexicon and as inputs of its graphs."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from cwatr.runtime.engines.backend import Tensors
from cwatr.runtime.errors import UsageError
from cwatr.runtime.names.embeddings import embeddings_of, stored_embedding
from cwatr.runtime.store.bundle import Bundle
from cwatr.runtime.text import english
from cwatr.runtime.text.inflection import plurals_of, singular_of
from cwatr.runtime.text.lexicon import MAX_GIVEN, Name
from cwatr.runtime.text.people import labels_person
from cwatr.runtime.text.vocabulary import Vocabulary

_BEFORE_MODIFIER = english.LINKS | english.PREPOSITIONS  # "box of nails" is a box


def need_lexicon(bundle: Bundle, feature: str) -> None:
    if not bundle.vocabulary.lexicon:
        raise UsageError(
            f"this model cannot do {feature}, as it has no lexicon: use the model base"
        )


class GivenNames:
    """Those that the bundle was exported with, and `labels`. Nothing is embedded until `inputs`."""

    def __init__(self, bundle: Bundle, labels: Sequence[str]) -> None:
        self._bundle, self.vocabulary = bundle, bundle.vocabulary
        self._names: list[Name] = []
        if not (labels := [*labels, *bundle.manifest.get("names", ())]):
            return
        need_lexicon(bundle, "names")
        by_text: dict[str, tuple[Name, str]] = {}  # "Pallets" and "pallet" are one name
        for label in labels:
            name = name_of(label, bundle.vocabulary)
            by_text.setdefault(name.text, (name, label))
        if len(by_text) > MAX_GIVEN:
            raise UsageError(f"at most {MAX_GIVEN} names can be given, with the bundle's own")
        self._names = [name for name, _ in by_text.values()]
        self.vocabulary = bundle.vocabulary.with_names(
            self._names, [x for _, x in by_text.values()]
        )

    @property
    def labels(self) -> list[str]:
        return [*(self.vocabulary.tags[place] for place in self.vocabulary.given_places)]

    @property
    def to_download(self) -> list[str]:
        """The labels that would need the text tower."""
        return [
            label
            for label, name in zip(self.labels, self._names, strict=True)
            if name.parent < 0 and stored_embedding(self._bundle, name.prompt) is None
        ]

    @cached_property
    def inputs(self) -> Tensors:
        """Those of the detector graph."""
        if not self._names:
            return {}
        layout = self._bundle.layout("detector", "inputs", batch=1, beams=1)
        inputs = {
            key: np.zeros(layout[key][1], layout[key][0])
            for key in ("given_forms", "given_twins", "given_embeddings")
        }
        for slot, name in enumerate(self._names):
            inputs["given_forms"][slot] = self.vocabulary.forms_of(name)
            inputs["given_twins"][slot] = name.parent + 1
            inputs["given_embeddings"][slot] = self._embeddings.get(name.prompt, 0)
        return inputs

    def baked(self) -> dict[str, Any]:
        """For the manifest of a bundle that knows these names without any download."""
        embeddings = {prompt: x.astype(float).tolist() for prompt, x in self._embeddings.items()}
        return {"names": self.labels, "name_embeddings": embeddings}

    @cached_property
    def _embeddings(self) -> Tensors:
        return embeddings_of(self._bundle, [x.prompt for x in self._names if x.parent < 0])


def name_of(label: str, vocabulary: Vocabulary) -> Name:
    """Its parent is the lexicon's name that means the same, if there is one."""
    words, places = english.split_words(label), vocabulary.name_places
    if len(words) > 1 and words[0] in english.ARTICLES:
        del words[0]
    judges = any(labels_person(word, words[i:]) for i, word in enumerate(words[:-1], 1))
    if judges and english.is_person(label):
        raise UsageError(f"{label!r} cannot be a name: it gives a person's colour or origin")
    end = next((i for i, x in enumerate(words) if i and x in _BEFORE_MODIFIER), len(words))
    # The longest known ending tells its kind: "wooden pallet" is counted, and "olive oil" is not.
    endings = (" ".join(words[start:end]) for start in range(end))
    ending = next((each for each in endings if each in places), None)
    known = vocabulary.lexicon[places[ending]] if ending else None
    head = words[end - 1]
    if known and ending in (known.text, known.plural):
        singular, plural = (form.rpartition(" ")[2] for form in (known.text, known.plural))
    elif known and not known.plural:
        singular, plural = head, ""
    else:
        singular = singular_of(head, {*places, *vocabulary.words})
        plural = plurals_of(singular)[0]
        if singular == head and head.endswith("s") and not head.endswith(("ss", "us", "is")):
            plural = ""  # a plural already
    text, many = (" ".join([*words[: end - 1], x, *words[end:]]) for x in (singular, plural))
    twin = places.get(text, places.get(" ".join(words), -1))
    category = known.category if known else "person" if english.is_person(label) else "object"
    return Name(text, many if plural else "", category, twin)
