"""A note's result is the same alone and in any batch."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from notesift.models.registry import TASKS, load_rule_model
from notesift.nlp.rows import build_mention_rows

# At least one token for each token flag, and for each stage that reads an adjacent token.
EDGE_TOKENS = [
    *".:;,?!()[]\"'-/*#&", "//", "[**", "**]", "___", "\n", "\n\n", "\r", " ", "\u200b", "1", "1.", "2:30", "A", "Dr",
    "mg", "no", "No", "non", "not", "of", "the", "and", "or", "if", "denies", "Denies:", "history", "mother", "ruled",
    "out", "PE", "PMH", "Family History", "IMPRESSION", "FINAL REPORT", "Admitting Diagnosis", "Reason", "Follow up",
    "Location:   ", "fracture", "femur", "pleural", "effusion", "pneumonia", "DNR", "full", "code", "http",
]  # fmt: skip
BODIES = [
    "",
    "Chest pain.\nCT positive for",
    "No fever or cough",
    "pulmonary embolism (PE) with pain in the",
    "INDICATION: cough // pneumonia\nIMPRESSION: Possible effusion",
    "Admitting Diagnosis: PNEUMONIA",
    "Denies:\n- fever\n- chest pain",
    "Family meeting held. Code status: DNR/DNI",
    "Follow up:\nDr. Lee on 3/4 at 2 pm",
]
SEPARATORS = st.sampled_from(["", " ", "\n"])
EDGES = st.lists(st.tuples(SEPARATORS, st.sampled_from(EDGE_TOKENS) | st.characters(codec="utf-8")), max_size=3).map(
    lambda pairs: "".join(separator + token for separator, token in pairs)
)
NOTES = st.tuples(EDGES, SEPARATORS, st.sampled_from(BODIES), EDGES).map("".join)


@pytest.fixture(scope="module")
def compute_results(pipeline):
    models = [load_rule_model(name) for name in TASKS.builtins]

    def compute_batch(texts):
        batch = pipeline.parse_texts(texts)
        sentences = [[] for _ in texts]
        for sentence in batch.segmentation.build_contexts(batch.segmentation.sentences):
            sentences[sentence.note].append((sentence.start, sentence.end, sentence.section))
        predictions = [model.predict(batch) for model in models]
        return list(zip(sentences, build_mention_rows(batch, [""] * len(texts)), *predictions, strict=True))

    return compute_batch


@settings(max_examples=100)
@given(texts=st.lists(NOTES, min_size=2, max_size=5))
@example(texts=["Chest pain.\nCT positive for\nPE", ": addendum"])
@example(texts=["No.", "   ) no fever"])
@example(texts=["Follow up:\nLocation:    ", "Follow up: none"])
def test_results_do_not_depend_on_adjacent_notes(compute_results, texts):
    assert compute_results(texts) == [compute_results([text])[0] for text in texts]


@pytest.mark.parametrize("body", ["Chest pain.\nCT positive for\n", "Follow up:\nNo fracture "])
def test_every_pair_of_edge_tokens(compute_results, body):
    endings = [body + token for token in EDGE_TOKENS]
    beginnings = [f"{token} pneumonia" for token in EDGE_TOKENS]
    expected = {text: compute_results([text])[0] for text in endings + beginnings}
    texts = [text for ending in endings for beginning in beginnings for text in (ending, beginning)]
    assert [text for text, result in zip(texts, compute_results(texts), strict=True) if result != expected[text]] == []


def test_colon_in_the_next_note_does_not_make_a_heading(pipeline):
    model = load_rule_model("icd9")
    prediction = model.predict(pipeline.parse_texts(["Chest pain.\nCT positive for\nPE", ": addendum"]))[0]
    assert "415.19" in model.task.policy.select_labels(prediction.scores)
