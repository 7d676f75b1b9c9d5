import itertools
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array

from notesift.annotations.reader import read_annotations
from notesift.corpora.demo import build_note_tables
from notesift.errors import NotesiftError
from notesift.models.base import Prediction
from notesift.models.task import TaskSpec
from notesift.training import weights
from notesift.training.embedding import Encoder, load_encoder_files
from notesift.training.estimator import TrainingConfig
from notesift.training.exact_bag import ExactBagEstimator, build_bag_files, clean_text
from notesift.training.features import MAX_PASSAGE_LENGTH
from notesift.training.fitting import fit_model, infer_task, train_model
from notesift.training.matrices import build_feature_matrix
from notesift.training.methods import LinearEstimator
from notesift.training.passages import SparseFeatures

FILLER = ["Slept well.", "Ate half of lunch.", "Lungs are clear.", "Pain is controlled.", "Labs were drawn."]
FALLS = ["Slipped and fell in the bathroom.", "She fell out of bed.", "He fell on the stairs.", "Fell while dressing."]


def build_fall_annotations(rows):
    return read_annotations(pd.DataFrame(rows, columns=["text", "fall"]))


def build_fall_rows():
    pairs = list(itertools.permutations(FILLER, 2))
    positives = [(f"{first} {FALLS[number % 4]} {last}", "1") for number, (first, last) in enumerate(pairs)]
    return positives + [(f"{first} Walked in the hall. {last}", "0") for first, last in pairs]


def extract_passages(pipeline, texts):
    estimator = LinearEstimator(TaskSpec("custom"), TrainingConfig("custom"))
    return estimator.extract_features(pipeline.parse_texts(texts), [Prediction() for _ in texts])


def predict_labels(model, pipeline, text):
    return model.task.policy.select_labels(model.predict(pipeline.parse_texts([text]))[0].scores)


@pytest.fixture(scope="module")
def demo():
    return read_annotations(build_note_tables()["annotations.csv"])


@pytest.fixture(scope="module")
def reports():
    return read_annotations(Path(__file__).with_name("reports.csv"))


@pytest.fixture(scope="module")
def goc(demo):
    return train_model(TrainingConfig("goc"), demo)


@pytest.fixture(scope="module")
def coder(reports):
    return fit_model(None, "linear", reports)


@pytest.mark.parametrize("max_cells", [50, 10**7])
def test_onnx_scores_equal_the_matrix_product(monkeypatch, max_cells):
    monkeypatch.setattr(weights, "_MAX_CELLS", max_cells)
    generator, keys = np.random.default_rng(0), np.arange(30, dtype=np.uint64)
    matrix = generator.random((30, 3), np.float32)
    entries = SparseFeatures.from_arrays(generator.integers(40, size=200), generator.choice(keys, 200))
    scores = weights.Weights(weights.build_weight_files(keys, matrix))(entries, 40)
    np.testing.assert_allclose(scores, build_feature_matrix(entries, 40, keys) @ matrix, atol=1e-5)


def test_duplicate_entries_are_summed_and_unknown_keys_ignored():
    files = weights.build_weight_files(np.array([3, 9], np.uint64), np.array([[1, 2], [10, 20]], np.float32))
    entries = SparseFeatures.from_arrays([2, 0, 2, 2, 1], [9, 3, 9, 3, 2**64 - 1], [1, 1, 0.5, 1, 7])
    assert weights.Weights(files)(entries, 3).tolist() == [[1, 2], [0, 0], [16, 32]]
    assert (
        build_feature_matrix(entries, 3, np.array([3, 9], np.uint64)) != csr_array([[1, 0], [0, 0], [1, 1.5]])
    ).nnz == 0


@given(st.text("aB1 \n\t\r[]*.,_-é", max_size=30))
def test_clean_text_matches_the_published_regexes(text):
    expected = re.sub(r" *\[.*?\] *", " ", text.replace("\n", " ").lower())
    expected = "".join(character for character in expected if character.isalnum() or character.isspace())
    assert clean_text(text) == re.sub(r"(?<=\s)\s*|^\s+|\s+$", "", expected).strip().split(" ")


def test_the_exact_bag_counts_distinct_words_also_inside_others():
    bag = ExactBagEstimator(TaskSpec("custom", ["CAR", "HOS"]), TrainingConfig("custom", "bow-exact"))
    bag.load(build_bag_files([["Wants to go [**Place 1**] home.", "to DNR/DNI"], ["hospice"]]))
    assert bag.predict(["Tomorrow: GOING home, home. Place. DNR/DNI"])[0].scores == {"CAR": 4}


def test_a_long_sentence_is_split_into_passages(pipeline):
    passages = extract_passages(pipeline, ["word " * 1000])
    sizes = [len(text.split()) for text in passages.get_texts(np.arange(len(passages)))]
    assert sum(sizes) == 1000
    assert MAX_PASSAGE_LENGTH - 3 <= min(sizes) <= max(sizes) <= MAX_PASSAGE_LENGTH


@pytest.mark.parametrize("method", ["linear", "encoder", "bow"])
def test_evidence_is_learned_from_note_level_labels(pipeline, method):
    model, text = (
        fit_model(None, method, build_fall_annotations(build_fall_rows())),
        "Labs were drawn. She fell in the bathroom. Slept well.",
    )
    ((start, end, _),) = model.predict(pipeline.parse_texts([text]))[0].evidence["fall"]
    assert text[start:end] == "She fell in the bathroom."
    assert predict_labels(model, pipeline, "Labs were drawn. Slept well.") == []


def test_an_unjudged_label_is_not_a_negative(pipeline):
    rows = [(text, target, number % 2) for number, (text, target) in enumerate(build_fall_rows())]
    unjudged = [(f"Day {day}. {fall}", "", 1) for day in range(30) for fall in FALLS]
    model = fit_model(
        None, "linear", read_annotations(pd.DataFrame(rows + unjudged, columns=["text", "fall", "other"]))
    )
    assert model.predict(pipeline.parse_texts([FALLS[0]]))[0].scores["fall"] > 0.8


@pytest.mark.parametrize("method", ["linear", "bow"])
def test_a_negated_concept_scores_lower(pipeline, method):
    forms = {"Has pneumonia.": "1", "Pneumonia seen.": "1", "No pneumonia.": "0", "Negative for pneumonia.": "0"}
    model = fit_model(
        None,
        method,
        build_fall_annotations([(f"{first} {form}", target) for form, target in forms.items() for first in FILLER]),
    )
    affirmed, negated = model.predict(pipeline.parse_texts(["Treated for pneumonia.", "Treated, without pneumonia."]))
    assert affirmed.scores["fall"] > negated.scores.get("fall", 0) + 0.1


def test_text_features_predict_without_rule_matches(goc, pipeline):
    estimator = LinearEstimator(goc.config.task_spec.replace_policy(goc.policy), goc.config)
    estimator.load(goc.files)
    matched, other = estimator.predict(extract_passages(pipeline, ["Code status: Full code", "Slept well."]))
    assert goc.policy.select_labels(matched.scores) == ["COD"]
    assert goc.policy.select_labels(other.scores) == []


def test_rule_features_cover_unseen_wording(goc, pipeline):
    assert "LIM" in predict_labels(goc.build_model("goc"), pipeline, "DNACPR.")


def test_the_length_penalty_skips_rule_matches(goc, pipeline):
    padding = " ".join(FILLER) * 400
    texts = ["Full strength. DNR/DNI.", f"{padding} Full strength. DNR/DNI. {padding}"]
    short, long = goc.build_model("goc").predict(pipeline.parse_texts(texts))
    assert goc.policy.select_labels(long.scores) == ["LIM", "CIM"]
    assert long.scores["LIM"] == pytest.approx(short.scores["LIM"], abs=1e-2)
    assert long.scores.get("COD", 0) < short.scores["COD"]


@pytest.mark.parametrize(
    ("text", "status"),
    [("Was full code. Now DNR/DNI.", "dnr_dni"), ("Code status: Full code", "full_code"), ("Slept well.", None)],
)
def test_a_trained_model_gives_the_code_status(goc, pipeline, text, status):
    assert goc.build_model("goc").predict(pipeline.parse_texts([text]))[0].details["code_status"] == status


def test_the_code_status_never_contradicts_the_labels(goc, pipeline):
    never = replace(goc, policy=replace(goc.policy, thresholds=dict.fromkeys(goc.policy.thresholds, 2)))
    assert never.build_model("goc").predict(pipeline.parse_texts(["DNR/DNI."]))[0].details["code_status"] is None


@pytest.mark.parametrize(
    ("text", "codes"),
    [
        ("HISTORY: Fever. IMPRESSION: No pneumonia.", ["780.6"]),
        ("HISTORY: Cough. IMPRESSION: Lingular pneumonia.", ["486"]),
        ("HISTORY: Wobbly gantry. IMPRESSION: Normal study.", ["V72.5"]),
        ("HISTORY: Wheezing. IMPRESSION: Clear lungs.", ["786.07"]),
        ("The parking lot is closed.", []),
    ],
)
def test_the_linear_coder_combines_rules_and_annotations(coder, pipeline, text, codes):
    (prediction,) = coder.predict(pipeline.parse_texts([text]))
    assert coder.task.policy.select_labels(prediction.scores) == list(prediction.details["titles"]) == codes


def test_codes_from_a_review_where_most_are_blank(reports, pipeline):
    rows = [
        {"text": note.text} | {code: int(code in note.labels) if row % 5 else "" for code in ("486", "591")}
        for row, note in enumerate(reports.notes)
    ]
    rows += [{"text": f"Day {day}. IMPRESSION: Left hydronephrosis.", "486": 0, "591": ""} for day in range(40)]
    model = fit_model(None, "linear", read_annotations(pd.DataFrame(rows)))
    assert predict_labels(model, pipeline, "IMPRESSION: Left hydronephrosis.") == ["591"]
    assert predict_labels(model, pipeline, "IMPRESSION: No hydronephrosis.") == []


def test_similarity_options_can_be_disabled(reports, pipeline):
    def compute_score(text, code, **steps):
        model = train_model(TrainingConfig("icd9", "similarity", **steps), reports).build_model("similarity")
        return model.predict(pipeline.parse_texts([text]))[0].scores.get(code, 0)

    negated, mixed = "Cough. No hydronephrosis.", "Wobbly gantry. Hydronephrosis."
    assert compute_score(negated, "591") == 0 < compute_score(negated, "591", drop_negated=False)
    assert compute_score(mixed, "V72.5") < compute_score(mixed, "V72.5", concept_weight=False) == 1


def test_the_encoder_is_semantic_and_embeds_only_candidates(demo, pipeline, monkeypatch):
    near, same, far = Encoder(load_encoder_files())(
        ["I called her son.", "Phoned the patient's child.", "Sodium is low."]
    )
    assert near @ same > near @ far + 0.2

    model, embedded, embed = fit_model("goc", "encoder", demo), [], Encoder._embed_text
    monkeypatch.setattr(Encoder, "_embed_text", lambda self, text: embedded.append(text) or embed(self, text))
    text = " ".join(f"Dose {number} was given." for number in range(300)) + " Home with hospice."
    assert predict_labels(model, pipeline, text) == ["HOS"]
    assert "home with hospice." in embedded
    assert sum(map(len, embedded)) < 200


@pytest.mark.parametrize("controls", [1, 3, 7])
def test_a_file_of_matched_sets_is_learned(pipeline, controls):
    texts = [
        f"Visit {row}. {'Walks well.' if row % (controls + 1) else 'She fell at home.'}"
        for row in range(10 * (controls + 1))
    ]
    model = fit_model("custom", "linear", build_fall_annotations([(text, int("fell" in text)) for text in texts]))
    assert (predict_labels(model, pipeline, "She fell at home."), predict_labels(model, pipeline, "Walks well.")) == (
        ["fall"],
        [],
    )


def test_a_trained_coder_keeps_the_rules_codes_that_its_annotations_lack(coder, pipeline):
    texts = ["INDICATION: Cough.\nIMPRESSION: Bronchiectasis.", "INDICATION: Cough.\nIMPRESSION: Normal."]
    untrained, known = coder.predict(pipeline.parse_texts(texts))
    assert coder.task.policy.select_labels(untrained.scores) == list(untrained.details["titles"]) == ["494.0"]
    assert (untrained.details["other_codes"], known.details["other_codes"]) == (["494.0"], [])
    assert coder.task.policy.select_labels(known.scores) == ["786.2"]


def test_an_uninformative_label_is_reported_and_not_predicted(pipeline):
    rows = [(f"Seen on day {row}. Slept well.", int(row < 6)) for row in range(60)]
    result = train_model(TrainingConfig("custom"), build_fall_annotations(rows))
    assert any(remark.startswith("Do not rely on fall") for remark in result.remarks)
    assert predict_labels(result.build_model("own"), pipeline, "Seen on day 3. Slept well.") == []


def test_the_task_is_inferred_from_the_labels(demo, reports):
    assert [infer_task(notes) for notes in (demo, reports, build_fall_annotations(build_fall_rows()))] == [
        "goc",
        "icd9",
        "custom",
    ]


def test_a_rare_label_is_excluded_and_reported():
    rows = [(text, target, 0, int(number < 2)) for number, (text, target) in enumerate(build_fall_rows())]
    result = train_model(
        TrainingConfig("custom"), read_annotations(pd.DataFrame(rows, columns=["text", "fall", "never", "rare"]))
    )
    assert result.policy.labels == ("fall",)
    assert "never (0 positive, 40 negative), rare (2 positive, 38 negative)" in result.remarks[0]


@pytest.mark.parametrize(
    ("task", "method", "rows", "message"),
    [
        ("custom", "linear", slice(17, None), r"5 positive and 5 negative .* fall \(3 positive, 20 negative\)"),
        ("custom", "linear", slice(20), r"fall \(20 positive, 0 negative\)"),
        ("custom", "bow-exact", slice(None), "quoted passages"),
        ("icd9", "linear", slice(None), "not ICD-9-CM codes"),
        ("goc", "similarity", slice(None), "Use linear, encoder, bow, bow-exact"),
        ("cog", "linear", slice(None), "Use goc, icd9"),
    ],
)
def test_invalid_training_input_is_rejected(task, method, rows, message):
    with pytest.raises(NotesiftError, match=message):
        fit_model(task, method, build_fall_annotations(build_fall_rows()[rows]))
