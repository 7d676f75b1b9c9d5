"""The parts of `linear`: n-grams, solvers, thresholds, pooling and titles."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression

from notesift.annotations.dataset import AnnotatedNote, Annotations
from notesift.models.task import TaskSpec
from notesift.terminology.code_system import ICD10CM
from notesift.training.estimator import TrainingConfig
from notesift.training.fitting import train_model
from notesift.training.logistic import fit_elastic_net, fit_ridge, select_f1_threshold
from notesift.training.ngrams import hash_character_ngrams
from notesift.training.passages import compute_dot_products
from notesift.training.text_model import TextWeights
from notesift.training.weights import read_array

FILLER = ["Slept well.", "Ate lunch.", "Lungs are clear.", "Labs were drawn.", "Walked outside."]


def build_annotations(rows, label="X"):
    notes = [AnnotatedNote(str(row), text, frozenset([label] * target)) for row, (text, target) in enumerate(rows)]
    return Annotations(notes, (label,))


def predict_scores(result, pipeline, *texts):
    return [row.scores.get("X", 0) for row in result.build_model("m").predict(pipeline.parse_texts(texts))]


@pytest.fixture
def regression_data():
    generator = np.random.default_rng(0)
    matrix = generator.normal(size=(300, 5))
    return matrix, generator.random(300) < expit(2 * matrix[:, 0] - matrix[:, 1])


def test_ngrams_stay_within_a_word_and_use_its_stem():
    entries = hash_character_ngrams(["Cysts", "", "cyst", "cystoid", "a"])
    plural, empty, singular, derived, letter = (set(entries.key[entries.row == row].tolist()) for row in range(5))
    assert plural == singular
    assert (len(singular), len(empty), len(singular & derived), len(letter)) == (9, 0, 6, 1)


def test_ridge_matches_scikit_learn(regression_data):
    expected = LogisticRegression().fit(*regression_data)
    coefficients, bias = fit_ridge(*regression_data, np.ones(300))
    assert [*coefficients, bias] == pytest.approx([*expected.coef_[0], *expected.intercept_], abs=0.02)


def test_the_elastic_net_selects_the_informative_columns(regression_data):
    coefficients = fit_elastic_net(*regression_data, np.ones(300), np.zeros(300), np.full(5, 20))
    assert np.sign(coefficients).tolist() == [1, -1, 0, 0, 0]


def test_the_threshold_is_stable_with_ten_positives():
    generator, gold = np.random.default_rng(0), np.repeat([1.0, 0.0], [10, 90])
    # These are the exact posterior probabilities of two normal distributions that are 2 apart.
    samples = expit(2 * generator.normal(2 * gold, size=(30, 100)) - 2 - np.log(9))
    thresholds = [select_f1_threshold(gold, sample, np.ones(100)) for sample in samples]
    assert 0.2 < min(thresholds) <= max(thresholds) < 0.45


def test_an_unseen_inflection_is_recognised(pipeline):
    rows = [(f"{text} Hallucinating again.", 1) for text in FILLER] + [(f"{text} Calm again.", 0) for text in FILLER]
    result = train_model(TrainingConfig("custom"), build_annotations(rows), pipeline)
    related, unrelated = predict_scores(result, pipeline, "Hallucinated.", "Telephoned.")
    assert related > 1.5 * unrelated


def test_a_label_can_depend_on_two_passages(pipeline):
    rows = [
        (f"{first} {text} {last}", int(first == "Takes warfarin." and last == "Gums bleed."))
        for text in FILLER * 3
        for first in ("Takes warfarin.", "Takes nothing.")
        for last in ("Gums bleed.", "Skin intact.")
    ]
    result = train_model(TrainingConfig("custom"), build_annotations(rows), pipeline)
    both, one = predict_scores(result, pipeline, rows[0][0], rows[1][0])
    assert both >= result.policy.thresholds["X"] > one


def test_the_words_of_one_patient_have_no_weight(pipeline):
    annotations = build_annotations([(f"Quillfeather fell. {text}", 1) for text in FILLER] + [(t, 0) for t in FILLER])
    notes = [replace(note, patient="1" if note.labels else note.note_id + "b") for note in annotations.notes]
    name_keys = hash_character_ngrams(["Quillfeather"]).key
    for candidate, expected in ((annotations, True), (replace(annotations, notes=notes), False)):
        files = train_model(TrainingConfig("custom"), candidate, pipeline).files
        assert np.isin(name_keys, TextWeights(**read_array(files["linear.npz"])).keys).any() == expected


def test_the_examples_of_a_task_are_training_data(pipeline):
    annotations = build_annotations([(f"{text} She fell.", 1) for text in FILLER] + [(text, 0) for text in FILLER])
    task = TaskSpec("falls", ["X"], examples={"X": ["He tumbled.", "Tumbled downstairs."]})
    results = [train_model(TrainingConfig(spec), annotations, pipeline) for spec in (task, TaskSpec("falls", ["X"]))]
    with_examples, without_examples = (predict_scores(result, pipeline, "Tumbled.")[0] for result in results)
    assert with_examples > without_examples + 0.1
    assert len(results[0].out_of_fold) == len(annotations)


def test_a_definition_is_a_prior_for_the_encoder(pipeline):
    annotations = build_annotations([(f"Case {row}.", row % 2) for row in range(10)])
    task = TaskSpec("falls", ["X"], definitions={"X": "The patient fell down."})
    result = train_model(TrainingConfig(task, "encoder"), annotations, pipeline)
    related, unrelated = predict_scores(result, pipeline, "She tumbled to the floor.", "Sodium is normal.")
    assert related > unrelated


def test_a_coder_recognises_the_title_of_a_code_with_one_annotation(pipeline):
    titles = {"R23.1": "pallor", "R34": "anuria and oliguria", "Y95": "nosocomial"}
    rows = [("Cough.", "R05.9"), ("Nothing.", "Z00.00")] * 6 + [(title, code) for code, title in titles.items()]
    notes = [AnnotatedNote(str(row), f"Day {row}. {text}", frozenset([code])) for row, (text, code) in enumerate(rows)]
    annotations = Annotations(notes, ("R05.9", "Z00.00", *titles), "lists", ICD10CM)
    model = train_model(TrainingConfig("icd10", rule_features=False), annotations, pipeline).build_model("m")
    (prediction,) = model.predict(pipeline.parse_texts(["Slept. It was nosocomial."]))
    assert [evidence[:2] for evidence in prediction.evidence["Y95"]] == [(7, 25)]


def test_an_enriched_sample_is_reported(pipeline):
    annotations = build_annotations([(f"{text} Hospice.", row % 2) for row, text in enumerate(FILLER * 2)], "HOS")
    weighted = replace(
        annotations, notes=[replace(note, weight=9 - 8 * len(note.labels)) for note in annotations.notes]
    )
    cases = [("goc", annotations), ("custom", weighted), ("custom", annotations)]
    remarks = [" ".join(train_model(TrainingConfig(task), notes, pipeline).remarks) for task, notes in cases]
    assert ["enriched sample" in text for text in remarks] == [True, True, False]


def test_a_coder_learns_the_prefix_of_a_title_word(pipeline):
    # "Localized enlarged lymph nodes": one word is too little for a title match, and no word form is repeated.
    forms = ["localized", "localizing", "localizable", "localizer", "localization", "localizability"]
    rows = [(f"It is {form}.", "R59.0") for form in forms[:-1]] + [(text, "Z00.00") for text in FILLER * 2]
    rows += [("It is normal.", "Z00.00")] * 5
    notes = [AnnotatedNote(str(row), f"Day {row}. {text}", frozenset([code])) for row, (text, code) in enumerate(rows)]
    annotations = Annotations(notes, ("R59.0", "Z00.00"), "lists", ICD10CM)
    model = train_model(TrainingConfig("icd10", rule_features=False), annotations, pipeline).build_model("m")
    (prediction,) = model.predict(pipeline.parse_texts([f"Day 1. It is {forms[-1]}."]))
    assert model.task.policy.select_labels(prediction.scores) == ["R59.0"]
    assert [evidence[:2] for evidence in prediction.evidence["R59.0"]] == [(7, 28)]


def test_a_coder_omits_only_the_rule_codes_that_the_annotations_repeatedly_omit(pipeline):
    rows = [("IMPRESSION: Pneumonia. Pleural effusion.", "J18.9"), ("INDICATION: Cough.", "R05.9")] * 8
    notes = [AnnotatedNote(str(row), f"Day {row}.\n{text}", frozenset([code])) for row, (text, code) in enumerate(rows)]
    annotations = Annotations(notes, ("J18.9", "R05.9"), "lists", ICD10CM)
    model = train_model(TrainingConfig("icd10"), annotations, pipeline).build_model("m")
    (prediction,) = model.predict(pipeline.parse_texts(["IMPRESSION: Pneumonia. Pleural effusion. Pneumothorax."]))
    assert sorted(model.task.policy.select_labels(prediction.scores)) == ["J18.9", "J93.9"]


def test_dot_products_over_an_empty_axis_read_no_memory():
    buffer = np.full(64, np.nan, np.float32)
    left, right = (np.lib.stride_tricks.as_strided(buffer, (3, 0), strides) for strides in [(0, 0), (4, 4)])
    assert compute_dot_products(left, right).tolist() == compute_dot_products(right, left).tolist() == [[0] * 3] * 3
    assert compute_dot_products(np.array([[1.0, 2]]), np.array([[3.0, 4], [0, 1]])).tolist() == [[11, 2]]
