import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from notesift.nlp.arrays import expand_union, merge_indices
from notesift.nlp.layout import WordSet
from notesift.nlp.tokens import read_tokens

INDICES = st.integers(0, 30)
WORDS = st.lists(st.text("abc", min_size=1, max_size=5), max_size=120)


@given(st.lists(st.tuples(INDICES, INDICES)))
def test_expand_union_equals_the_union_of_the_ranges(ranges):
    starts, ends = np.array(ranges, np.int64).reshape(-1, 2).T
    assert expand_union(starts, ends).tolist() == sorted({index for bounds in ranges for index in range(*bounds)})


@given(st.lists(INDICES), st.lists(INDICES))
def test_merge_indices_equals_the_sorted_union(first, second):
    assert merge_indices(np.array(first, np.int64), np.array(second, np.int64)).tolist() == sorted({*first, *second})


@given(WORDS, WORDS.filter(bool))
def test_word_set_mask_equals_membership_and_is_false_outside_the_batch(members, words):
    mask = WordSet(" ".join(members)).mask_tokens(read_tokens([" ".join(words)]), np.arange(-1, len(words) + 1))
    assert mask.tolist() == [False, *(word in members for word in words), False]
