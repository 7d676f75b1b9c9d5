"""Select the strings of a large thesaurus that are usable as terms."""

import functools
import re

from notesift.nlp.concepts.concept import load_common_words
from notesift.nlp.concepts.rule_terms import load_packaged_terms
from notesift.nlp.concepts.vocabulary import compute_stems, is_acronym

_MAX_TERM_WORDS = 12
_THESAURUS_MARKERS = re.compile(
    r"^\[[A-Z]{1,2}\] ?|,? \(?NOS\)?$| <\d+>$"
    r"| [(\[](disorder|finding|procedure|substance|product|diagnosis|symptom|medication|situation|event|physical object"
    r"|physical finding|morphologic abnormality|regime/therapy|Disease/Finding|Ambiguous)[)\]]$"
)


def clean_term(text: str) -> str | None:
    """Return `text` without thesaurus markers, or None for a common word, a number or a whole sentence."""
    term = _THESAURUS_MARKERS.sub("", text.strip())
    words = compute_stems(term)
    if (
        len(words) > _MAX_TERM_WORDS
        or not re.search(r"[^\W\d_]{2}|[^\W\d_]\d", term)
        or words in load_ambiguous_acronyms()
    ):
        return None
    if len(words) > 1:
        return term
    is_common_word = term.lower() in load_common_words() if is_acronym(term) else len(term) < 3
    return None if is_common_word or words[0] in _load_stopword_stems() else term


@functools.cache
def load_ambiguous_acronyms() -> frozenset[tuple[str, ...]]:
    """The acronyms that senses.toml links only in the right context."""
    return frozenset(
        compute_stems(phrase) for term in load_packaged_terms("senses") if term.means for phrase in term.phrases
    )


@functools.cache
def _load_stopword_stems() -> frozenset[str]:
    return frozenset(stem for word in load_common_words("stopwords") for stem in compute_stems(word))
