"""A name's plural, and whether it has one."""

import inflect
from wordfreq import zipf_frequency

_inflection = inflect.engine()
_MASS_ENDINGS = ("ware", "wear", "equipment", "furniture", "clothing", "luggage", "work", "gear")
# A mass noun's plural is rare: how many powers of ten rarer than the singular, by category.
_RARE_PLURAL = {"food": 1.3, "material": 1.0, "plant": 1.7, "object": 2.2, "place": 2.4}
_SINGULAR_ENDINGS = ("ss", "us", "is", "as", "os", "lens", "bus")


def singular_of(name: str) -> str | None:
    """None if the name is no plural."""
    return None if name.endswith(_SINGULAR_ENDINGS) else _inflection.singular_noun(name) or None


def plural_of(name: str, category: str) -> str:
    """Empty for a mass noun, and for a name that is a plural already."""
    before, of, after = name.partition(" of ")
    *modifiers, head = before.split()
    if category != "animal" and head.endswith("s") and singular_of(head):
        return ""
    plural = _inflection.plural_noun(head)
    often, as_plural = (zipf_frequency(word, "en") for word in (head, plural))
    rare = often >= 2.9 and often - as_plural > _RARE_PLURAL.get(category, 9)
    if rare or head.endswith(_MASS_ENDINGS) or (category == "material" and not as_plural):
        return ""
    return " ".join([*modifiers, plural]) + of + after
