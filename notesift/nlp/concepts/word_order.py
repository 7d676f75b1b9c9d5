"""The variants under which a term is indexed: "fracture of the femur" is also "femur fracture"."""

from collections.abc import Iterator, Sequence

_PREFIXES = ("non", "post", "pre", "anti", "intra", "extra", "peri", "sub", "multi", "micro", "pseudo")
_PARTICIPLE_STEMS = frozenset(
    [
        "dilatation",
        "dislocation",
        "elevated",
        "enlargement",
        "fracture",
        "perforation",
        "rupture",
        "swelling",
        "tear",
        "thickening",
    ]
)
"""Stems that stand before their site as participles, and after it as nouns: "enlarged liver", "liver enlargement"."""
_MAX_SITE_LENGTH = _MAX_HEAD_LENGTH = 3


def generate_variants(phrase: Sequence[str]) -> Iterator[Sequence[str]]:
    """Yield the variants of a term: reordered, and with its prefix joined or separated."""
    if phrase.count("of") == 1:
        of_index = phrase.index("of")
        head, site = phrase[:of_index], [word for word in phrase[of_index + 1 :] if word != "the"]
        if 0 < len(head) <= _MAX_HEAD_LENGTH and 0 < len(site) <= _MAX_SITE_LENGTH:
            yield (*site, *head)
            yield (*head, "of", *site)
    elif 1 < len(phrase) <= _MAX_SITE_LENGTH + 1:
        if phrase[0] in _PARTICIPLE_STEMS:
            yield (*phrase[1:], phrase[0])
        elif phrase[-1] in _PARTICIPLE_STEMS:
            yield (phrase[-1], *phrase[:-1])
    first = phrase[0]
    if first in _PREFIXES and len(phrase) > 1:
        yield (first + phrase[1], *phrase[2:])
    elif first.startswith(("non", "post")) and len(first) > 8:
        prefix_length = 3 if first.startswith("non") else 4
        yield (first[:prefix_length], first[prefix_length:], *phrase[1:])
