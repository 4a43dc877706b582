"""Choose a model's words, classes, tags, attributes and keywords from its data."""

from collections import Counter
from collections.abc import Iterable, Sequence

from cwatr.data.phrases import AFTER_NOUN, clean_caption
from cwatr.data.samples import Sample
from cwatr.models.config import KeywordConfig
from cwatr.runtime.errors import DataError
from cwatr.runtime.text import english
from cwatr.runtime.text.english import attribute_of, split_words
from cwatr.runtime.text.nouns import Nouns
from cwatr.runtime.text.vocabulary import SPECIAL_WORDS, UNKNOWN, Vocabulary
from cwatr.training.data.labels import labelled_boxes
from cwatr.training.data.tfidf import Documents

NO_CLASS = "object"  # stands in where there are no boxes; the detector then never fires
_MAX_TAGS = 512
_NEW_WORD_USES, _NEW_NAME_USES = 2, 5  # the least for joining a trained model
_BEFORE_NOUN = english.DETERMINERS | {"of", "with"}


def build_vocabulary(
    samples: Sequence[Sample], keywords: KeywordConfig, known: Vocabulary, trained: bool
) -> tuple[Vocabulary, Nouns]:
    """`known` and what the samples add to it. A `trained` model's attributes stay as they are."""
    captions = {id(sample): [clean_caption(c) for c in sample.captions] for sample in samples}
    counts = Counter(word for each in captions.values() for words in each for word in words)
    # Floors are lower for small datasets.
    word_floor = min(6, 1 + counts.total() // 20_000)
    name_floor = 3 * word_floor - 2
    if trained:
        word_floor, name_floor = max(word_floor, _NEW_WORD_USES), max(name_floor, _NEW_NAME_USES)
    words = [word for word, count in counts.most_common() if count >= word_floor]
    pictures = [sample for sample in samples if sample.path]
    labels = sorted({instance.label for sample in pictures for instance in sample.instances})
    classes = _joined(known.classes, labels) or (NO_CLASS,)
    nouns = Nouns(classes, [*known.words, *words])
    seen = Counter(n for s in pictures for c in captions[id(s)] for n, _, _ in nouns.spans(c))
    mined = mine_nouns((words for each in captions.values() for words in each), nouns)
    tags = _joined(known.tags, [noun for noun in mined if seen[noun] >= name_floor][:_MAX_TAGS])
    examples = Counter(
        name for s in pictures for box in labelled_boxes(s, nouns) for name in box.attributes
    )
    attested = tuple(name for name in english.GROUP_OF if examples[name] >= name_floor)
    attributes = known.attributes or attested or english.COLOURS
    documents = Documents([s.captions for s in pictures if s.captions], keywords.stem)
    distinctive = documents.vocabulary(
        keywords.idf_threshold, known.keywords, fewest=name_floor if trained else 1
    )
    if not (tags and distinctive):
        raise DataError("training needs pictures with English captions, and the data has too few")
    spelled = [
        w for name in (*classes, *tags, *attributes, *distinctive) for w in split_words(name)
    ]
    unspeakable = [word for word in (*words, *spelled) if known.encode([word]) == [UNKNOWN]]
    return Vocabulary(
        words=_joined(known.words, unspeakable),
        function_words=_joined(
            known.function_words, filter(english.FUNCTION_WORDS.__contains__, words)
        ),
        classes=classes,
        tags=tags,
        attributes=attributes,
        keywords=distinctive,
    ), nouns


def empty_vocabulary(pieces: Iterable[str] = ()) -> Vocabulary:
    return Vocabulary((*SPECIAL_WORDS, *pieces), (), (), (), ())


def _joined(old: Iterable[str], new: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys([*old, *new]))


def mine_nouns(captions: Iterable[Sequence[str]], nouns: Nouns) -> list[str]:
    """Words that behave as nouns, commonest first: they follow "a" and end the phrase."""
    uses: Counter[str] = Counter()
    opening: Counter[str] = Counter()
    closing: Counter[str] = Counter()
    for words in captions:
        for name, start, end in nouns.spans(words):
            before = words[start - 1] if start else "a"
            after = words[end] if end < len(words) else "of"
            uses[name] += 1
            opening[name] += before in _BEFORE_NOUN or attribute_of(before) is not None
            closing[name] += after in AFTER_NOUN or after.endswith("ing")
    excluded = english.FUNCTION_WORDS | english.NOT_TAGS

    def is_noun(name: str) -> bool:
        if name in excluded or attribute_of(name):
            return False
        behaves = opening[name] >= 0.2 * uses[name] and closing[name] >= 0.3 * uses[name]
        return behaves or name in nouns.class_of

    return [name for name, _ in uses.most_common() if is_noun(name)]
