import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from notesift.nlp.phrases import PhraseTable, select_longest
from notesift.nlp.tokens import hash_token

WORDS = st.sampled_from("abc")
PHRASES = st.lists(st.lists(WORDS, min_size=1, max_size=4).map(tuple), unique=True, max_size=8)
TEXTS = st.lists(st.tuples(WORDS, st.sampled_from([False, False, False, True])), max_size=25)


def find_matches(phrases, text):
    table = PhraseTable.from_phrases((phrase, value) for value, phrase in enumerate(phrases))
    return table.find_matches(
        np.array([hash_token(word) for word, _ in text], np.uint64),
        np.array([*(is_boundary for _, is_boundary in text), True]),
    )


@given(PHRASES, TEXTS)
def test_matches_equal_brute_force_search(phrases, text):
    spans, values = find_matches(phrases, text)
    expected = [
        (start, end, phrases.index(ngram))
        for start in range(len(text))
        for end in range(len(text), start, -1)
        if (ngram := tuple(word for word, _ in text[start:end])) in phrases
        and not any(is_boundary for _, is_boundary in text[start + 1 : end])
    ]
    assert list(zip(spans.start, spans.end, values, strict=True)) == expected


@given(PHRASES, TEXTS)
def test_select_longest_prefers_longer_then_earlier_spans(phrases, text):
    spans, _ = find_matches(phrases, text)
    expected = []
    for start, end in sorted(zip(spans.start, spans.end, strict=True), key=lambda span: (span[0] - span[1], span[0])):
        if all(end <= other_start or other_end <= start for other_start, other_end in expected):
            expected.append((start, end))
    selected = spans[select_longest(spans)]
    assert list(zip(selected.start, selected.end, strict=True)) == sorted(expected)
