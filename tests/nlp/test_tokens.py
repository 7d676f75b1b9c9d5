import pytest
from hypothesis import given
from hypothesis import strategies as st

from notesift import NotesiftError
from notesift.nlp import chunks
from notesift.nlp import tokens as tokens_module
from notesift.nlp.lexicon import split_words
from notesift.nlp.pipeline import MAX_NOTE_CHARACTERS
from notesift.nlp.rows import build_mention_rows
from notesift.nlp.tokens import hash_token, read_tokens

PIECES = [
    "no",
    "Fever",
    "DNR",
    " ",
    "\n",
    "\r\n",
    "\xa0",
    ".",
    ":",
    "-",
    "[**",
    "**]",
    "___",
    "1.5",
    "😀",
    "é",
    "PMH:",
    "?",
]
NOTES = st.lists(st.sampled_from(PIECES), max_size=30).map("".join) | st.text(max_size=40)


def get_token_texts(text):
    tokens = read_tokens([text])
    return [text[start:end] for start, end in zip(tokens.start, tokens.end, strict=True)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("DNR/DNI, T 98.6 at 10:30.", ["DNR", "/", "DNI", ",", "T", "98.6", "at", "10:30", "."]),
        ("follow-up - doesn't", ["follow", "up", "-", "doesn't"]),
        ("Dr. [**Last Name\n(un) 4**] ___", ["Dr", ".", "[**Last Name\n(un) 4**]", "___"]),
        ("😀 B12\r\n10mg", ["😀", "B12", "10", "mg"]),
        ("[** never closed", ["[**", "never", "closed"]),
    ],
)
def test_token_boundaries(text, expected):
    assert get_token_texts(text) == expected


@pytest.mark.parametrize("phrase", ["Non-small-cell CA", "s/p C. diff", "Ménière\u2019s", "COVID-19", "Dr. ___"])
def test_phrase_and_note_tokenization_agree(phrase):
    assert read_tokens([phrase]).lower.tolist() == [hash_token(word) for word in split_words(phrase)]


@given(st.lists(NOTES, max_size=5))
def test_results_are_independent_of_batching(pipeline, texts):
    def parse_notes(texts):
        batch = pipeline.parse_texts(texts)
        sentences = batch.segmentation.build_contexts(batch.segmentation.sentences)
        rows = build_mention_rows(batch, texts)
        return [([(s.start, s.end, s.section) for s in sentences if s.note == i], rows[i]) for i in range(len(texts))]

    assert parse_notes(texts) == [parse_notes([text])[0] for text in texts]


@given(NOTES)
def test_tokens_are_ordered_and_cover_every_alphanumeric(text):
    tokens = read_tokens([text])
    assert (tokens.start < tokens.end).all()
    assert (tokens.end[:-1] <= tokens.start[1:]).all()
    assert sum(c.isascii() and c.isalnum() for c in "".join(get_token_texts(text))) == sum(
        c.isascii() and c.isalnum() for c in text
    )


@given(st.text("ab1 .,:;-/('_é\u2019", max_size=30))
def test_chunk_splitting_preserves_tokens(text):
    assert read_tokens([text]).lower.tolist() == [hash_token(word) for word in split_words(text)]


def test_cache_is_bounded_and_eviction_preserves_tokens(monkeypatch):
    monkeypatch.setattr(chunks, "_MAX_ROWS", 20)
    monkeypatch.setattr(chunks, "_SLOT_BITS", 3)
    monkeypatch.setattr(
        tokens_module,
        "_chunk_cache",
        cache := chunks.ChunkCache(tokens_module._tokenize_chunk, tokens_module._ROW_DTYPE),
    )
    for word_count in (5, 12, 50, 8, 8):
        new_words = [f"w{index}x" for index in range(word_count)] * 2
        assert read_tokens([" ".join(new_words)]).lower.tolist() == list(map(hash_token, new_words))
        assert len(cache._rows) == 20


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
def test_line_breaks(line_end):
    assert read_tokens(["a\nb \n\t\nc d".replace("\n", line_end)]).newlines.tolist() == [2, 1, 2, 0]


@pytest.mark.parametrize(
    ("text", "message"),
    [("x" * (MAX_NOTE_CHARACTERS + 1), "limit"), ("a \ud83d", "surrogate")],
    ids=["long", "surrogate"],
)
def test_invalid_note_is_rejected(pipeline, text, message):
    with pytest.raises(NotesiftError, match=message):
        _ = pipeline.parse_texts([text]).segmentation
