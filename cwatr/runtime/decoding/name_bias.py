"""A lexicon's bias on words: for the name that fits the picture best, against those that do not."""

import numpy as np
from numpy.typing import NDArray

from cwatr.runtime.engines.backend import Tensors
from cwatr.runtime.text.vocabulary import END, PAD, Vocabulary
from cwatr.runtime.tuning import Tuning


class NameBias:
    def __init__(self, vocabulary: Vocabulary, tuning: Tuning) -> None:
        self._tuning = tuning
        lexicon, places = vocabulary.lexicon, vocabulary.name_places
        # The detector has the say on its own classes, and captions have taught their words.
        self._novel = vocabulary.label_classes[len(vocabulary.classes) :] < 0
        self._is_thing = np.zeros(len(vocabulary.labels), bool)
        self._is_thing[: len(vocabulary.classes)] = [x != "person" for x in vocabulary.classes]
        own = vocabulary.own_words
        doubted = [x in places and self._novel[places[x]] for x in own]
        self._doubts = np.array(doubted, np.float32) * tuning.name_doubt
        categories = np.array([tuning.name_bonus.get(name.category, 0) for name in lexicon])
        self._bonuses = categories * self._novel
        self._is_users = np.zeros(len(lexicon), bool)
        self._is_users[[*vocabulary.given_places, *(places[x] for x in tuning.taught)]] = True
        self._bonuses[self._is_users] = tuning.given_bonus

    def add(self, bias: NDArray[np.float32], perception: Tensors) -> None:
        """`bias` is [pictures, words]."""
        tuning, count = self._tuning, len(bias)
        logits = perception["word_logits"][:count]
        unseen = (1 - logits / tuning.doubt_free_logit).clip(0, 1)
        bias[:, : logits.shape[1]] -= unseen * self._doubts
        names, shares = perception["names"][:count], perception["tag_scores"][:count]
        sureness = (shares / tuning.sure_name_score).clip(max=1)
        # Later names are mostly other guesses at the same thing, so only the first is brought in.
        is_first = (self._bonuses[names] > 0).cumsum(axis=1) == 1
        # Where the detector knows the things, a rarer name is mostly a poorer word for them.
        boxes = perception["scores"][:count] * self._is_thing[perception["labels"][:count]]
        needed = (1 - tuning.boxed_discount * boxes.max(axis=1, keepdims=True)).clip(min=0)
        sureness *= np.where(self._is_users[names], 1, is_first * needed)
        pictures, forms = np.arange(count)[:, None, None], perception["name_forms"][:count, :, :2]
        np.add.at(bias, (pictures, forms), (self._bonuses[names] * sureness)[..., None])
        # The decoder knows no scenes with such a thing, and would fill the sentence with guesses.
        bias[:, END] += tuning.end_bonus * (sureness * (self._bonuses[names] > 0)).max(axis=1)
        bias[:, PAD] = 0
