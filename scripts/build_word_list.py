"""Build the list of real words, which spelling correction leaves unchanged and line-end hyphenation joins.

Usage: python scripts/build_word_list.py [DICTIONARY_DIRECTORY]

The directory, /usr/share/dict by default, holds SCOWL's lists from the Debian packages wamerican-large,
wbritish-large and wamerican-insane.
"""

import gzip
import re
import sys
from pathlib import Path

from notesift.nlp.concepts.vocabulary import EMBEDDED_VOCABULARY_PATH, Vocabulary
from notesift.nlp.lexicon import normalize_characters
from notesift.nlp.spelling import WORD_LIST_PATH, find_similar_keywords


def extract_words(text: str) -> set[str]:
    return set(re.findall(r"[a-z]{2,}", normalize_characters(text)))


def build_word_list(directory: Path) -> list[str]:
    american, british, rare = (
        extract_words((directory / name).read_text(encoding="utf-8"))
        for name in ("american-english-large", "british-english-large", "american-english-insane")
    )
    clinical = extract_words("\n".join(Vocabulary.load(EMBEDDED_VOCABULARY_PATH).terms))
    # Rare words matter only where they could be mistaken for a misspelling.
    return sorted(american | british | clinical | set(filter(find_similar_keywords, rare)))


if __name__ == "__main__":
    words = build_word_list(Path(sys.argv[1] if sys.argv[1:] else "/usr/share/dict"))
    WORD_LIST_PATH.write_bytes(gzip.compress("".join(f"{word}\n" for word in words).encode(), mtime=0))
