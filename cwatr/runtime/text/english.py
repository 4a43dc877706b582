"""Splitting captions into words, and the word classes that labels are mined with."""

import re

_WORD = re.compile(r"[^\W_]+(?:'[^\W_]+)?")
# Not "a one way street", "a uniform" or the letter in "an a and a b".
_AFTER_AN = re.compile(
    r"a(?!nd$)|e(?!u)|i(?![ns]$)|o(?!ne|[fnr]$)|u(?:[lmz]|p.|r[bn]|n[^i])|hour|[hnsx]$"
)


def split_words(text: str) -> list[str]:
    """Lower-cased words without punctuation; "man's" stays one word."""
    return _WORD.findall(text.lower().replace("\u2019", "'"))


def word_set(text: str) -> frozenset[str]:
    return frozenset(text.split())


ARTICLES = word_set("a an the")
DETERMINERS = ARTICLES | word_set("some his her their its this these several two three four many")
LINKS = word_set("of with and or to at from for near next that is are as into has while beside")
PREPOSITIONS = word_set("in on by over under behind through along across around down up inside")
FUNCTION_WORDS = DETERMINERS | LINKS | PREPOSITIONS | word_set("it them him there each one")
STOP_WORDS = FUNCTION_WORDS | word_set(
    """be been being was were have having had do does it's he she they we you i who which what where
    when very other another out off all both but so than too also about against between above below
    onto atop outside during after before not no there's those such can will just itself"""
)
# A sentence can end "with the lights on", but not with one of these.
NEVER_LAST = LINKS | word_set("a an the their its his some several very")

PEOPLE = word_set(
    """person people persons man men woman women boy boys girl girls child children kid kids
    guy guys lady ladies male males female females adult adults teenager teen toddler baby babies
    player players skier skiers surfer surfers skateboarder skateboarders snowboarder snowboarders
    skater rider riders batter pitcher catcher umpire gentleman dude worker workers chef officer
    mother father couple family friends pedestrian pedestrians passengers spectators biker bikers
    bride groom student students athlete businessman cyclist driver soldier policeman crowd
    man's woman's person's boy's girl's child's"""
)
# Between a colour and a noun, these mostly lead to a person: "a black young man".
PERSON_MODIFIERS = word_set("young younger old older elderly little teenage skinned haired")
# Looks do not tell a person's origin, faith or health.
ORIGIN_WORDS = word_set(
    """african american asian caucasian chinese european hispanic indian japanese korean latino
    latina mexican oriental arab arabic ethnic amish buddhist catholic christian hindu islamic
    jewish muslim sikh gay lesbian disabled handicapped homeless fat obese overweight"""
)
GARMENTS = word_set(
    """shirt shirts tshirt jacket coat dress suit uniform uniforms jersey sweater sweatshirt
    hoodie top outfit vest blouse wetsuit tee t robe clothes clothing"""
)

COLOURS = tuple(
    "white black blue red green brown yellow grey silver orange pink purple tan gold".split()
)
# Attributes within a group compete for a region; groups are independent.
ATTRIBUTE_GROUPS: dict[str, tuple[str, ...]] = {
    "colour": COLOURS,
    "clothing": tuple(f"wearing {colour}" for colour in COLOURS),
    "material": tuple(
        """wooden metal glass plastic leather brick stone concrete paper steel chocolate
        cardboard wicker ceramic tiled""".split()
    ),
    "size": tuple("large small tall long tiny huge short".split()),
    "pattern": tuple("striped colorful spotted plaid floral furry fluffy shiny round".split()),
    "state": tuple(
        """parked open closed empty full old vintage modern dirty clean wet snowy grassy cloudy
        clear sliced stuffed decorated painted rusty broken lit docked stopped stacked cluttered
        messy ripe fresh cooked frosted potted electric bare leafy calm sandy dark""".split()
    ),
    "action": tuple(
        """standing sitting walking running lying sleeping flying riding eating drinking grazing
        jumping playing holding swinging throwing catching hitting surfing skiing skateboarding
        snowboarding smiling talking driving floating hanging perched posing cutting cooking
        reading watching looking waiting leaning kneeling carrying pulling swimming resting
        landing traveling working brushing feeding reaching serving""".split()
    ),
}
PERSON_GROUPS = ("clothing", "action")  # all that is ever said of a person
GROUP_OF = {name: group for group, names in ATTRIBUTE_GROUPS.items() for name in names}
SPELLINGS = {
    "gray": "grey", "golden": "gold", "beige": "tan", "wood": "wooden", "metallic": "metal",
    "cement": "concrete", "stainless": "steel", "big": "large", "giant": "huge", "little": "small",
    "colourful": "colorful", "antique": "vintage", "opened": "open", "rusted": "rusty",
    "laying": "lying", "lays": "lying", "lies": "lying", "stands": "standing", "stand": "standing",
    "sits": "sitting", "sit": "sitting", "seated": "sitting", "walks": "walking",
    "walk": "walking", "runs": "running", "asleep": "sleeping", "flies": "flying",
    "rides": "riding", "eats": "eating", "graze": "grazing", "jumps": "jumping",
    "plays": "playing", "holds": "holding", "swings": "swinging", "smiles": "smiling",
}  # fmt: skip
_VERBS = {word for word, name in SPELLINGS.items() if GROUP_OF[name] == "action"}
_AFTER_PHRASE = STOP_WORDS | (_VERBS - {"stand", "walk"}) | {"perched"}  # not "a fruit stand"
# After an article these leave a phrase unfinished. "An orange" is whole.
NEVER_NOUNS = frozenset(COLOURS) - {"orange"} | word_set(
    "gray wooden large big small tall huge tiny colorful striped empty old ripe"
)
NOUNS_AFTER_THE = word_set("green")  # of a golf course or a village

# What captions call COCO's classes, besides their own names.
CLASS_SYNONYMS: dict[str, frozenset[str]] = {
    "person": PEOPLE,
    "airplane": word_set("plane jet aircraft airliner jetliner"),
    "motorcycle": word_set("motorbike scooter moped"),
    "bicycle": word_set("bike"),
    "car": word_set("van suv taxi"),
    "train": word_set("locomotive"),
    "truck": word_set("pickup"),
    "boat": word_set("ship sailboat canoe"),
    "bird": word_set("duck seagull parrot pigeon swan owl"),
    "cat": word_set("kitten kitty"),
    "dog": word_set("puppy"),
    "horse": word_set("pony"),
    "cow": word_set("cattle bull calf"),
    "sheep": word_set("lamb"),
    "couch": word_set("sofa"),
    "dining table": word_set("table"),
    "tv": word_set("television monitor"),
    "cell phone": word_set("phone cellphone"),
    "refrigerator": word_set("fridge"),
    "oven": word_set("stove"),
    "donut": word_set("doughnut"),
    "cup": word_set("mug"),
    "suitcase": word_set("luggage"),
    "handbag": word_set("purse"),
    "fire hydrant": word_set("hydrant"),
    "tennis racket": word_set("racket racquet"),
    "baseball bat": word_set("bat"),
    "sports ball": word_set("ball"),
    "hot dog": word_set("hotdog"),
}
# Words that fit a class less well. They count as naming it, but teach no label.
LOOSE_SYNONYMS = CLASS_SYNONYMS | {
    label: CLASS_SYNONYMS.get(label, frozenset()) | word_set(words)
    for label, words in {
        "dining table": "desk",
        "laptop": "computer notebook",
        "chair": "stool seat",
        "car": "minivan sedan jeep",
        "bus": "trolley",
        "train": "tram",
        "boat": "ferry yacht kayak",
        "bird": "goose geese hawk eagle peacock",
        "sheep": "goat ram",
        "sandwich": "burger hamburger sub",
        "cake": "cupcake cheesecake",
        "toilet": "urinal",
        "potted plant": "houseplant",
    }.items()
}
# Before another object's name these describe it: "a passenger train", "a computer mouse".
ALSO_MODIFIERS = word_set(
    "baby adult mother male female passenger orange computer laptop pizza cake"
)
# After an object's name these make a name for something else: "a bus stop" is no bus.
OTHER_THINGS = word_set(
    """stop station depot terminal platform lane route track yard tunnel bridge ticket dock
    ramp hangar rack path trail helmet lot park shop store stand stall factory dealership show race
    box case cover bag holder wrapper cutter pan tray peel tree juice sauce bed bowl dish food toy
    collar leash house cage feeder bath nest pen enclosure exhibit trailer carriage paper brush pad
    charger remote magnet mitt cloth lamp costume driver conductor"""
)
ALSO_VERBS = word_set("stop stand park race dock cover show brush")
COMPOUND_NOUNS = ("living room", "dining room", "parking lot", "video game", "ice cream")
ONLY_PLURAL = word_set("skis glasses fries shorts woods greens scissors pants jeans")
# Words that pass for nouns in captions, yet name nothing in a picture.
NOT_TAGS = word_set(
    """front back top bottom side middle center edge end corner left right other another group
    couple bunch lot pair set row line number variety assortment collection piece kind type sort
    picture photo photograph image view shot closeup close scene background foreground distance
    area place way time day body part half direction action motion thing item object stuff color
    something surface turn run rest show look fun work use style can himself herself which who
    very few same all both trick stunt display base reflection out outside outdoor indoor together
    someone individual male female high low cut nice good nearby away alone fenced electronic wild
    plain square overhead upside still pick blow flip serve stop cover case space business shade
    racing shopping writing bite land"""
)


def attribute_of(word: str) -> str | None:
    name = SPELLINGS.get(word, word)
    return name if name in GROUP_OF else None


def is_colour(word: str) -> bool:
    return attribute_of(word) in COLOURS


def ends_phrase(word: str) -> bool:
    """Whether the word comes after a noun phrase, not within it: "on", "riding", "sits"."""
    return word in _AFTER_PHRASE or (word.endswith("ing") and " " not in word)


def is_person(label: str) -> bool:
    return not PEOPLE.isdisjoint(split_words(label)[-1:])


def article(word: str) -> str:
    return "an" if _AFTER_AN.match(word) else "a"
