"""One ICD-9-CM translation for each ICD-10-CM diagnosis, selected from the General Equivalence Mappings (GEMs)."""

import functools
import re

from notesift.terminology import icd, icd10

_STOP_WORDS = frozenset(
    ["and", "classified", "elsewhere", "mention", "not", "other", "specified", "stated", "the", "unspecified"]
)
_STEM_LENGTH = 5


@functools.cache
def translate_to_icd9(code: str) -> tuple[str, ...]:
    """Return the dotted ICD-9-CM codes that together mean `code`, main code first; empty if there are none.

    A code that is newer than the GEMs is translated as the code that it subdivides. A non-billable code is translated
    to the ICD-9-CM category that its subcodes share.
    """
    undotted = icd.strip_dot(code)
    stem, seventh_character = undotted[:6], undotted[6:]
    for length in range(len(stem), 2, -1):
        ancestor = stem[:length]
        if seventh_character:
            ancestor = icd10.append_seventh_character(ancestor, seventh_character)
        if equivalents := icd.to_icd9(ancestor):
            return _select_equivalents(code, equivalents)
    if not (entry := icd10.find_entry(code)) or icd10.is_billable(code):
        return ()
    subcodes = entry.children or entry.list_billable_codes()
    main_codes = [codes[0] for subcode in subcodes if (codes := translate_to_icd9(subcode))]
    categories = {icd.get_category(main_code) for main_code in main_codes}
    return tuple(categories) if len(categories) == 1 else ()


def _select_equivalents(code: str, equivalents: list[icd.Equivalent]) -> tuple[str, ...]:
    """Select the first scenario, and for each of its choices the code whose title adds the fewest words."""
    entry = icd10.find_entry(code)
    source_stems = _extract_stems(" ".join((entry.title, *entry.inclusion_terms)) if entry else "")

    def count_added_stems(candidate: str) -> int:
        return len(_extract_stems(icd.get_title(candidate) or "") - source_stems)

    scenario = min(equivalent.scenario for equivalent in equivalents)
    choices: dict[int, list[str]] = {}
    # Descending order makes the highest code win a tie: ICD-9-CM numbers the unspecified variant last.
    for equivalent in sorted(equivalents, reverse=True):
        if equivalent.scenario == scenario:
            choices.setdefault(equivalent.choice, []).append(equivalent.code)
    return tuple(min(choices[choice], key=count_added_stems) for choice in sorted(choices))


def _extract_stems(title: str) -> set[str]:
    return {word[:_STEM_LENGTH] for word in re.findall("[a-z]{3,}", title.lower()) if word not in _STOP_WORDS}
