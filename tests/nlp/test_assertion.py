import re
from pathlib import Path

import numpy as np
import pytest

from notesift import NotesiftError, PipelineOptions, annotate
from notesift.nlp.patterns import FLAGS
from notesift.nlp.pipeline import Pipeline

FLAG_LETTERS = dict(zip(FLAGS, "nuphf", strict=True))
SPAN_MARKUP = re.compile(r"\[([^\[\]|]+)\|(\w*)\]")
LINES = Path(__file__).with_name("assertion_cases.txt").read_text(encoding="utf-8").splitlines()
CASES = [line.replace("\\n", "\n").replace("\\t", "\t") for line in LINES if line and not line.startswith("#")]
CASES += [case.replace("\n", "\r\n") for case in CASES if "\n" in case]


def compute_span_flags(pipeline, markups):
    """Return the assertion flags of every marked span, computed in one batch."""
    offsets = []
    for note_index, markup in enumerate(markups):
        for match in SPAN_MARKUP.finditer(markup):
            start = len(SPAN_MARKUP.sub(r"\1", markup[: match.start()]))
            offsets.append((note_index, start, start + len(match[1])))
    batch = pipeline.parse_texts([SPAN_MARKUP.sub(r"\1", markup) for markup in markups])
    return batch.compute_flags(batch.segmentation.align_spans(*np.array(offsets).T))


def predict_markups(pipeline, markups):
    """Return `markups` with each span's expected flags replaced by the predicted flags."""
    flags = iter(compute_span_flags(pipeline, markups))
    return [SPAN_MARKUP.sub(lambda match: f"[{match[1]}|{format_flags(next(flags))}]", markup) for markup in markups]


def format_flags(flags):
    return "".join(letter for flag, letter in FLAG_LETTERS.items() if flag in flags)


@pytest.fixture(scope="module")
def predictions(pipeline):
    return dict(zip(CASES, predict_markups(pipeline, CASES), strict=True))


@pytest.mark.parametrize("expected", CASES)
def test_assertion_flags(predictions, expected):
    assert predictions[expected] == expected


def test_each_flag_records_its_trigger(pipeline):
    markup = "😀\nFamily History: negative for [gout|]"
    text, [flags] = SPAN_MARKUP.sub(r"\1", markup), compute_span_flags(pipeline, [markup])
    assert {flag: (text[start:end], rule) for flag, (start, end, rule) in flags.items()}.items() >= {
        "negated": ("negative for", "negated.denies")
    }.items()
    assert text[slice(*flags["family"][:2])] == "Family History"


@pytest.mark.parametrize(
    "markup", ["No [fever|n], but [cough|].", "She cannot walk because of [asthma|n].", "Possible [gout|u]."]
)
def test_negspacy_engine_determines_negation(markup):
    assert predict_markups(Pipeline(PipelineOptions(negation="negspacy")), [markup]) == [markup]


def build_pipeline(tmp_path, content):
    (tmp_path / "user.toml").write_text(content)
    return Pipeline(PipelineOptions(rules=(tmp_path / "user.toml",)))


def test_user_cues_and_section_headers(tmp_path):
    pipeline = build_pipeline(
        tmp_path,
        """
        remove = ["hypothetical.as_needed"]
        cues = [{ id = "own", phrases = ["zero"], flags = ["negated"] }]
        sections = [{ id = "past_history", phrases = ["way back"], flags = ["historical"] }]
        """,
    )
    markup = "Zero [pain|n]. As needed for [nausea|].\nWay back: [gout|p]"
    assert predict_markups(pipeline, [markup]) == [markup]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('cue = [{ id = "a" }]', "cue: unknown key"),
        ('cues = [{ id = "a", phrases = ["b"], flag = ["negated"] }]', "flag: unknown key"),
        ('cues = [{ id = "a", phrases = ["b"], until = ["coma"] }]', "no stop is of kind 'coma'"),
        ('cues = [{ id = "a", phrases = ["b"], sections = ["plan"] }]', "no section 'plan'"),
        ('cues = [{ id = "a", flags = ["negated"] }]', "phrases"),
        ('remove = ["nothing"]', "Cannot remove 'nothing'"),
    ],
)
def test_invalid_rule_file_is_rejected(tmp_path, content, message):
    with pytest.raises(NotesiftError, match=message):
        build_pipeline(tmp_path, content)


@pytest.mark.parametrize(
    ("text", "head"), [("Non-bloody diarrhea.", "diarrhea"), ("Non-bilious vomiting.", "vomiting")]
)
def test_non_prefix_negates_only_the_modifier(text, head):
    assert [(row["text"], row["negated"]) for row in annotate(text)][-1] == (head, False)


def test_scopes_are_independent_of_the_block_size(pipeline, monkeypatch):
    texts = ["No fever, chills or rash but cough. Gout vs cellulitis. Pneumonia, if any, was ruled out."] * 3
    expected = pipeline.parse_texts(texts).mention_flags
    monkeypatch.setattr("notesift.nlp.scope._BLOCK_SIZE", 2)
    assert pipeline.parse_texts(texts).mention_flags == expected
    assert ["negated" in flags for flags in expected[:4]] == [True, True, True, False]
