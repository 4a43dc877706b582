"""The things that a fine-tuning is about, and which pictures and captions have them."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from cwatr.data.samples import Sample
from cwatr.runtime.names.given import name_of
from cwatr.runtime.text.english import split_words
from cwatr.runtime.text.inflection import forms_of
from cwatr.runtime.text.lexicon import Name
from cwatr.runtime.text.nouns import Nouns
from cwatr.runtime.text.vocabulary import Vocabulary
from cwatr.training.data.vocabulary import mine_nouns

_LEAST_SHARE, _FEWEST = 0.1, 5  # of the pictures, for a caption's noun to be a subject


class Subject(NamedTuple):
    label: str
    name: Name
    forms: frozenset[str]  # all that count as saying it

    def is_said(self, caption: str) -> bool:
        text = f" {' '.join(split_words(caption))} "
        return any(f" {form} " in text for form in self.forms)

    def is_shown(self, sample: Sample) -> bool:
        return self.label in labels_of(sample) or any(map(self.is_said, sample.captions))


def labels_of(sample: Sample) -> list[str]:
    return [*dict.fromkeys([*sample.subjects, *(x.label for x in sample.instances)])]


def find_subjects(samples: Sequence[Sample], known: Vocabulary) -> list[Subject]:
    """Commonest first: the labels that are new, or else all labels, or else the new nouns."""
    pictures = [sample for sample in samples if sample.path]
    counts = Counter(label for sample in pictures for label in labels_of(sample))
    labels = [label for label, _ in counts.most_common() if split_words(label)]
    if labels := [label for label in labels if label not in known.classes] or labels:
        return [_subject(label, known) for label in labels]
    captions = [split_words(text) for sample in pictures for text in sample.captions]
    nouns = Nouns(known.classes, [*known.words, *(word for words in captions for word in words)])
    usual = {*known.keywords, *nouns.class_of}
    new = (_subject(noun, known) for noun in mine_nouns(captions, nouns) if noun not in usual)
    fewest = max(_FEWEST, _LEAST_SHARE * len(pictures))
    texts = Counter(word for words in captions for word in words)
    # Most nouns are too rare to be worth a pass over the pictures.
    common = (x for x in new if sum(texts[form] for form in x.forms) >= fewest)
    return [x for x in common if x.forms.isdisjoint(usual) and _count(x, pictures) >= fewest]


def _count(subject: Subject, pictures: Sequence[Sample]) -> int:
    return sum(map(subject.is_shown, pictures))


def _subject(label: str, known: Vocabulary) -> Subject:
    name = name_of(label, known)
    synonyms = Nouns([label], ()).class_of  # "a man" says "person"
    forms = {form for text in (name.text, *synonyms) for form in (text, *forms_of(text))}
    return Subject(label, name, frozenset(forms | {name.plural} - {""}))
