"""The clean text of each kind of markup and misspelling, and the offsets that each interface reports."""

import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import notesift
from notesift.annotations.cleaning import clean_annotations
from notesift.annotations.dataset import AnnotatedNote, Annotations
from notesift.nlp import spelling
from notesift.nlp.cleaning import CleanNotes
from notesift.nlp.lexicon import normalize_characters
from notesift.nlp.rows import build_mention_rows
from notesift.nlp.spelling import correct_word
from notesift.nlp.tokens import read_tokens

NOTE = "<p>Pt <b>deneis</b>&nbsp;asthma.</p><p>Follow up with Dr.&nbsp;Ames on <i>June 3</i>.</p><p>Full cdoe</p>"
FRAGMENTS = r"<p> </p> <b> <td> <li> <h2> </h2> <!-- --> &lt; &amp; \n \par {\rtf1 } \u55357 \'e9 ~ ** _ ## [ ] C: â€™"
NOISY_TEXTS = st.lists(
    st.sampled_from([*FRAGMENTS.split(), " ", "\n", ".", "-", "deneis", "hos", "pice", "D.N.R", "Hx", "of", "😀"])
).map("".join)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("<style>p {a: b}</style><!-- x --><P class=a>pneu<b>mo</b>nia</P>", "pneumonia"),
        ("<table><tr><td>Rash</td><td></td><td>No</td></tr> <tr><td>Gout</td></tr></table>", "Rash\t\tNo\nGout"),
        ("Stable<h2>Plan</h2><ul><li>Rest</li><li>2. Ice</li></ul>", "Stable\nPlan:\n- Rest\n2. Ice"),
        ("<p>One.</p><p>Two.</p>", "One.\n\nTwo."),
        ("<p>One.</p><p>&nbsp;</p><p>Two.</p><p>Three.</p>", "One.\n\nTwo.\nThree."),
        ('<input type="checkbox" checked>DNR <input type=checkbox>DNI', "[x] DNR [ ] DNI"),
        ("<del>Full code</del> DNR", " DNR"),
        ("isn&amp;#39;t &lt;5 H&amp;P;", "isn't <5 H&P;"),
        ("&lt;p&gt;Rash&lt;/p&gt;", "Rash"),
        (r"{\rtf1{\fonttbl{\f0 Arial;}}{\*\x y}caf\'e9 \u8805?5\par \strike old\strike0 new}", "café ≥5\nnew"),
        (r"Rash\line Gout", "Rash\nGout"),
        (r"A:\nstable\r\nP:\nrest\\nice", "A:\nstable\nP:\nrest\nice"),
        (r"See C:\notes\new.txt\nRash", "See C:\\notes\\new.txt\nRash"),
        (r"H\T\P\.br\Rash\X0D0A\Gout_x000D_Ice", "H&P\nRash\nGout\nIce"),
        ("Cyst of ~5 mm~~1. Rash~2 views", "Cyst of ~5 mm\n\n1. Rash\n2 views"),
        ("\x1b[1;31mRash\x1b[0m", "Rash"),
        ("isnâ€™t isnÃ¢â\u201a¬â„¢t isn\xb4t isn`t isn?t de\u200bnies", "isn't isn't isn't isn't isn't denies"),
        ("**Rash:** *no* __gout__ `ice` [rest](/a) ~~old~~", "Rash: no gout ice rest "),
        ("Stable\n## Plan\nRest", "Stable\nPlan:\nRest"),
        ("Deneis HISOTRY pallative cdoe resucitate", "Denies HISTORY palliative code resuscitate"),
        ("Is D.N.R./D.N.I. now, with h.o. gout", "Is DNR/DNI now, with h/o gout"),
        ("Fam. hx. of gout. Is D.N.R. Wife aware.", "Fam hx of gout. Is DNR. Wife aware."),
        ("hydro-\r\n  nephrosis", "hydronephrosis"),
        ("She has declined all further life-\nsustaining care", "She has declined all further life-sustaining care"),
    ],
)
def test_clean_text(text, expected):
    assert CleanNotes([text]).texts == [expected]


@pytest.mark.parametrize(
    "text",
    [
        "BP <90 and HR >120, <a week or >2 <name>",
        "EF~55%, cyst ~5 mm, ~half",
        r"C:\notes\new.txt D:\temp \\server\reports\nov",
        r"fever\nausea, yes\no, d\t pain",
        "Dr. [**Name 1**] saw [**Name 2**] on [**2101-3-4**]; 2*3*4; *** ___ _X_ DNR __x__ Full",
        "# Pneumonia\n# Gout: stable\n[x] Rash",
        "H&P; am&pm; São Tomé; 5\u2032 tall; stable?she asked",
        "Denise, Denys-Drash, hospices, Surgicel, tracheostoma, afebrile, coed",
        "Troponin neg. Gout is stable. Dr. H.O. Lee gave 1 tab p.o. b.i.d.",
        "Cough-\nnone\npre- and postoperative",
    ],
)
def test_plain_text_is_unchanged(text):
    assert CleanNotes([text]).edited == {}


@given(st.lists(NOISY_TEXTS, max_size=4))
def test_offsets_and_tokens_are_consistent(texts):
    notes = CleanNotes(texts)
    expected_tokens = read_tokens(notes.texts)
    for column in ("note", "start", "end", "lower", "newlines"):
        assert getattr(notes.tokens, column).tolist() == getattr(expected_tokens, column).tolist()
    for index, edited in notes.edited.items():
        ranges = edited.source_ranges
        assert len(ranges) == len(notes.texts[index]) + 1
        assert (np.diff(ranges, axis=0) >= 0).all()
        assert ranges[-1].tolist() == [len(texts[index])] * 2


def test_mentions_and_cues_index_the_source(pipeline):
    [[row]] = build_mention_rows(pipeline.parse_texts([NOTE[: NOTE.index("<p>Follow")]]), ["1"])
    assert row["text"] == NOTE[row["start"] : row["end"]] == "asthma"
    assert [NOTE[cue["start"] : cue["end"]] for cue in row["cues"]] == ["deneis"]


@pytest.mark.parametrize("name", ["Dr.&nbsp;Ames", "Dr.\xa0Ames"])
def test_details_index_the_source(name):
    text = f"Follow up with {name} on June 3."
    clinician = notesift.label(text, "followup")["details"]["followup"]["clinician"]
    assert clinician["text"] == text[clinician["start"] : clinician["end"]] == name


def test_spacy_components_index_the_source():
    nlp = notesift.load()
    nlp.add_pipe("notesift_classifier", config={"model": "goc"})
    doc = nlp(NOTE)
    assert (doc.ents[0].text, doc.ents[0]._.negated) == ("asthma", True)
    assert [NOTE[cue["start"] : cue["end"]] for cue in doc.ents[0]._.cues] == ["deneis"]
    assert [span.text for span in doc.spans["goc"] if span.label_ == "COD"] == ["Full cdoe"]


def test_keyword_lists_match_the_clean_text(tmp_path):
    path = tmp_path / "words.csv"
    path.write_text("label,phrase,regex\nA,hopsice,\nB,D.N.R.,\nC,,home with\n")
    assert notesift.label("D.N.R. Home&nbsp;<b>with</b> hopsice", path)["labels"]["words"] == ["A", "B", "C"]


def test_training_quotes_index_the_clean_text():
    note = AnnotatedNote("1", NOTE, passages={"A": ((NOTE.index("Full"), len(NOTE)),)}, quotes={"A": ("Full cdoe",)})
    [cleaned] = clean_annotations(Annotations([note], ("A",))).notes
    assert cleaned.text[slice(*cleaned.passages["A"][0])] == cleaned.quotes["A"][0] == "Full code"


def test_no_vocabulary_word_is_corrected(pipeline):
    """On failure, run scripts/build_word_list.py or add the words to `real_words` in spelling.toml."""
    words = set(re.findall(r"[a-z]+", normalize_characters("\n".join(pipeline.find_concepts.vocabulary.terms))))
    assert {word for word in words if correct_word(word.capitalize()).lower() != word} == set()


def test_keyword_index_finds_every_single_edit():
    for keyword in sorted(spelling.KEYWORDS):
        for index in range(len(keyword) + 1):
            head, tail = keyword[:index], keyword[index:]
            for word in (head + tail[1:], head + tail[1::-1] + tail[2:], f"{head}e{tail}", f"{head}e{tail[1:]}"):
                assert (keyword in spelling.find_similar_keywords(word)) == spelling._is_typo(word, keyword)
