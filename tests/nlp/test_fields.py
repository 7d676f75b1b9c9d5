import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from notesift.nlp.phrases import Spans

FRAGMENTS = [
    *("Fever", "cough", "Yes", "No", "no", "N", "0", "X", "Mother", "He has", "denies", "Negative"),
    *("A", "1", "2", "a", "b", "(", ")", "/", "=="),
    *("[x]", "[ ]", "☒", "☐", "●", "○", "_X_", "___", "(-)", "-ve", "-", "+", "•", "|", ":", "?", ",", "."),
    *("\n", "\n\n", "\t", "   ", "PMH", "Family History", "Addendum", "Final report", "Plan"),
]  # fmt: skip
NOTES = st.lists(st.tuples(st.sampled_from(FRAGMENTS), st.sampled_from(["", " "])).map("".join), max_size=12).map(
    "".join
)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("_X_ Hospice  ___ Home health", "yes"),
        ("Hospice ___  Home health _X_", "no"),
        ("○ Hospice  ● Home health", "no"),
        ("☐ Hospice ☐ Home health", "blank"),
        ("Hospice: ___", "blank"),
        ("Hospice: ☐ Yes ☐ No", "unknown"),
        ("Hospice: yes/no", "unknown"),
        ("Hospice referral placed? Yes, on Monday", "yes"),
        ("Service | Yes | No\nHospice | | X", "no"),
        ("Hospice: no beds until Monday", None),
        ("Plan: Hospice Allergies: none", None),
        ("[ ] Patient is on Hospice", None),
        ("Dr. ___ Hospice", None),
    ],
)
def test_answer_of_a_label(pipeline, text, expected):
    segmentation = pipeline.parse_texts([text]).segmentation
    start = text.index("Hospice")
    [context] = segmentation.build_contexts(segmentation.align_spans(*np.array([[0], [start], [start + 7]])))
    assert segmentation.fields.get_answer(context) == expected
    assert segmentation.fields.is_rejected(context) == (expected in ("no", "blank", "unknown"))


def compute_token_flags(pipeline, texts):
    batch = pipeline.parse_texts(texts)
    indices = np.arange(len(batch.segmentation.tokens))
    return batch.compute_flags(Spans(indices, indices + 1))


@given(st.lists(NOTES, min_size=1, max_size=4))
def test_flags_do_not_depend_on_the_batch(pipeline, texts):
    expected = [flags for text in texts for flags in compute_token_flags(pipeline, [text])]
    assert compute_token_flags(pipeline, texts) == expected
