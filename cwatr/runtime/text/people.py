"""Tell whether a colour or a word of origin would describe a person.

Looks do not tell origin, faith or health, so "an asian man" and "a black man" are never said.
The same words are fine for things. Where a list must decide, it lists the things: a word that is
missing then costs an adjective, and labels nobody.
"""

from collections.abc import Sequence
from itertools import takewhile

from cwatr.runtime.text.english import ORIGIN_WORDS, PEOPLE, ends_phrase, is_colour, word_set


def _with_plurals(text: str) -> frozenset[str]:
    return frozenset(word + ending for word in text.split() for ending in ("", "s", "es"))


_ANIMALS = word_set("geese mice puppies ponies calves wolves cattle") | _with_plurals(
    """animal bear bird cat chicken cow cub calf deer dog duck eagle elephant fox giraffe goat
    goose gorilla hippo horse kitten lamb lion mallard monkey mouse owl panda parrot peacock penguin
    pig pigeon pony puppy rabbit rhino seal sheep squirrel swan tiger turtle wolf zebra bison
    buffalo antelope alligator bulldog camel leopard llama kangaroo fish"""
)
THINGS_WITH_ORIGIN = _ANIMALS | _with_plurals(
    """flag food dish meal cuisine restaurant noodle salad soup rice dumpling dessert candy cheese
    bread beer wine tea curry taco pizza sandwich vegetable takeout buffet barbecue breakfast dinner
    lunch bakery cafe diner bar market marketplace store shop grocery storefront city cities town
    village street country countryside landscape savanna plain jungle garden building house
    architecture temple church cathedral shrine mosque monastery palace castle arch gate tower
    writing character letter lettering language text script symbol sign signage style themed design
    art painting statue decoration lantern rug carpet vase pot teapot fan umbrella parasol kite
    dragon doll mask sword airline airplane plane jet bomber train bus truck car motorcycle boat
    ship football parking toilet bathroom stall accessible maple"""
)
# Words for a person that also name or describe something else, and the next words that show it.
NOT_A_PERSON_BEFORE = {
    **dict.fromkeys(("adult", "mother", "male", "female"), _ANIMALS),
    "baby": _ANIMALS | _with_plurals("carriage stroller bottle blanket crib seat toy carrot grand"),
    "pitcher": word_set("of filled full"),
}


def names_person(words: Sequence[str]) -> bool:
    """Whether the first word is for a person: in "baby sleeping" it is, in "baby bear" not."""
    if not words or words[0].removesuffix("'s") not in PEOPLE:
        return False
    return NOT_A_PERSON_BEFORE.get(words[0], frozenset()).isdisjoint(words[1:2])


def labels_person(word: str, following: Sequence[str]) -> bool:
    """Whether `word`, said before `following`, may give a person's colour, origin or faith."""
    if word not in ORIGIN_WORDS:
        return is_colour(word) and names_person(following)
    # "an indian restaurant" is a thing, but "an indian restaurant worker" is not.
    rest = takewhile(lambda each: not ends_phrase(each), following[1:])
    return THINGS_WITH_ORIGIN.isdisjoint(following[:1]) or not PEOPLE.isdisjoint(rest)
