import pytest

from notesift import NotesiftError, label
from notesift.rules.keywords import KeywordModel


@pytest.fixture
def build_model(tmp_path):
    def load_keywords(content):
        path = tmp_path / "study.csv"
        path.write_bytes(content.encode())
        return KeywordModel(path)

    return load_keywords


def predict_labels(keywords, pipeline, *texts):
    return [
        keywords.task.policy.select_labels(prediction.scores)
        for prediction in keywords.predict(pipeline.parse_texts(texts))
    ]


def test_phrases_are_whole_words_in_any_case_and_across_a_wrap(build_model, pipeline):
    keywords = build_model("label,phrase\nGOC,goals of care\nLIM,dnr\n")
    texts = "We discussed GOALS OF\ncare.", "Goals-of-care talk", "She is DNR/DNI.", "dnrx", ""
    assert predict_labels(keywords, pipeline, *texts) == [["GOC"], ["GOC"], ["LIM"], [], []]


@pytest.mark.parametrize(
    ("phrase", "matching_text", "other_text"),
    [
        ("DNR (signed)", "dnr (signed)", "dnr signed"),
        ("a.b", "a.b", "axb"),
        ("{kin}", "{kin}", "wife"),
        ("K+", "K+ low", "K low"),
    ],
)
def test_phrases_are_literal(build_model, pipeline, phrase, matching_text, other_text):
    assert predict_labels(build_model(f"label,phrase\nX,{phrase}\n"), pipeline, matching_text, other_text) == [
        ["X"],
        [],
    ]


@pytest.mark.parametrize("header", ["label,phrase,unless", "label,regex,unless"])
@pytest.mark.parametrize(("unless", "expected"), [("", [1, 0, 1]), ("none", [1, 1, 1]), ("negated; family", [1, 0, 0])])
def test_unless_flags_cancel_matches(build_model, pipeline, header, unless, expected):
    actual = predict_labels(
        build_model(f"{header}\nX,stroke,{unless}\n"), pipeline, "A stroke.", "No stroke.", "Mother had a stroke."
    )
    assert list(map(len, actual)) == expected


@pytest.mark.parametrize(
    "content", ["label,regex\nX,family .*meet\\w+\n", "label,phrase,regex\nX,family .*meet\\w+,yes\n"]
)
def test_expressions_see_one_unwrapped_sentence(build_model, pipeline, content):
    text = "\U0001f600 Stable.  İt was calm.\r\n\r\nThe FAMILY   and the\r\nteam held a meeting. Then lunch."
    actual, split_prediction = build_model(content).predict(
        pipeline.parse_texts([text, "Family came. A meeting was held."])
    )
    [(start, end, _)] = actual.evidence["X"]
    assert text[start:end] == "The FAMILY   and the\r\nteam held a meeting."
    assert not split_prediction.scores


def test_a_label_takes_its_best_score(build_model, pipeline):
    keywords = build_model('\ufeffLabel;Keyword;Score\r\nX;hospice;"0,9"\r\n;;\r\nX;comfort;0.3\r\n')
    predictions = keywords.predict(pipeline.parse_texts(["comfort and hospice", "comfort"]))
    assert [prediction.scores for prediction in predictions] == [{"X": 0.9}, {"X": 0.3}]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("phrase\ndnr\n", "no label column"),
        ("label,words\nX,dnr\n", "no phrase column"),
        ("label,phrase\n", "no keywords"),
        ("label,phrase\nX,dnr\n,dni\n", "line 3.*label is empty"),
        ("label,phrase\nLIM,dnr\nlim,dni\n", "Spell it one way"),
        ("label,phrase\nX,\n", "no phrase or"),
        ("label,phrase\nX,palliat*\n", "looks like a pattern"),
        ("label,phrase\nX,\\bdnr\\b\n", "looks like a pattern"),
        ("label,keywords\nX,dnr; dni\n", "several phrases"),
        ("label,regex\nX,(dnr\n", "not a regular expression"),
        ("label,regex\nX,dnr|\n", "matches empty text"),
        ("label,phrase,score\nX,dnr,5\n", "score must be"),
        ("label,phrase,score\nX,dnr,nan\n", "score must be"),
        ("label,phrase,unless\nX,dnr,negative\n", "unless must be"),
    ],
)
def test_invalid_file_is_rejected(build_model, content, message):
    with pytest.raises(NotesiftError, match=message):
        build_model(content)


def test_label_accepts_a_keyword_file(build_model, tmp_path):
    build_model("label,phrase\nHOS,hospice\n")
    assert label("Home with hospice.", str(tmp_path / "study.csv"))["labels"] == {"study": ["HOS"]}
