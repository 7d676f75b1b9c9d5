import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV, cross_val_predict, cross_val_score

from notesift import NoteClassifier
from notesift.corpora.demo import build_note_tables

TEXTS = [f"Day {day}. {text}" for day in range(8) for text in ("She fell at home.", "Smokes daily.", "Slept well.")]
FALL = [1, 0, 0] * 8
INDICATORS = np.array([FALL, [0, 1, 0] * 8]).T


@pytest.mark.parametrize("convert", [list, np.array, lambda values: pd.Series(values, index=range(50, 26, -1))])
def test_binary_targets(convert):
    classes = ["yes" if value else "no" for value in FALL]
    classifier = NoteClassifier().fit(convert(TEXTS), convert(classes))
    assert classifier.predict(convert(TEXTS)).tolist() == classes
    probabilities = classifier.predict_proba(TEXTS)
    assert probabilities.sum(axis=1) == pytest.approx(1)
    assert probabilities.argmax(axis=1).tolist() == FALL


@pytest.mark.parametrize("convert", [np.array, np.ndarray.tolist, pd.DataFrame, csr_array, lambda values: values > 0])
def test_multilabel_targets(convert):
    classifier = NoteClassifier().fit(TEXTS, convert(INDICATORS))
    np.testing.assert_array_equal(classifier.predict(TEXTS), INDICATORS)
    np.testing.assert_array_equal(classifier.predict_proba(TEXTS).round(), INDICATORS)
    assert classifier.predict([]).shape == (0, 2)


def test_multiclass_targets():
    classifier = NoteClassifier().fit(TEXTS, [7, 3, 5] * 8)
    assert classifier.predict(TEXTS[:3]).tolist() == [7, 3, 5]
    assert classifier.predict_proba(["", TEXTS[0]]).sum(axis=1) == pytest.approx(1)


def test_a_label_without_positives_keeps_its_column():
    with pytest.warns(UserWarning, match="never predicted"):
        classifier = NoteClassifier().fit(TEXTS, np.column_stack([np.zeros(len(TEXTS)), FALL]))
    assert classifier.predict(TEXTS[:2]).tolist() == [[0, 1], [0, 0]]


@pytest.mark.parametrize("targets", [FALL, INDICATORS])
def test_model_selection(targets):
    assert cross_val_score(NoteClassifier(), TEXTS, targets, cv=2, scoring="f1_macro").tolist() == [1, 1]
    search = GridSearchCV(NoteClassifier(), {"method": ["linear", "bow"]}, cv=2, scoring="roc_auc").fit(TEXTS, targets)
    assert search.cv_results_["mean_test_score"].tolist() == [1, 1]


def test_out_of_fold_multilabel_probabilities():
    probabilities = cross_val_predict(NoteClassifier(), TEXTS, INDICATORS, cv=2, method="predict_proba")
    np.testing.assert_array_equal(probabilities.round(), INDICATORS)


def test_cloning_and_pickling():
    classifier = NoteClassifier(rule_features=False).fit(TEXTS, FALL)
    restored = pickle.loads(pickle.dumps(classifier))
    np.testing.assert_array_equal(restored.predict_proba(TEXTS), classifier.predict_proba(TEXTS))
    assert clone(classifier).get_params() == classifier.get_params()
    with pytest.raises(NotFittedError):
        clone(classifier).predict(TEXTS)


def test_a_task_contributes_its_rules_and_derived_labels():
    table = build_note_tables()["annotations.csv"]
    targets = table[["CAR", "LIM"]].assign(CIM=table.CAR | table.LIM)
    classifier = NoteClassifier("goc").fit(table.TEXT, targets)
    assert (
        classifier.predict(["DNACPR."]).tolist()
        == classifier.predict_proba(["DNACPR."]).round().tolist()
        == [[0, 1, 1]]
    )
    with pytest.raises(ValueError, match="named after the labels"):
        NoteClassifier("goc").fit(TEXTS, FALL)


@pytest.mark.parametrize(
    ("texts", "targets", "message"),
    [
        ("She fell.", [1], "one string"),
        ([None, *TEXTS[1:]], FALL, "NoneType at index 0"),
        (pd.DataFrame({"a": TEXTS, "b": TEXTS}), FALL, "one column"),
        (TEXTS, FALL[1:], "inconsistent"),
        (TEXTS, [1] * len(TEXTS), "at least 2 classes"),
        (TEXTS, INDICATORS * 2, "0, 1 or NaN"),
    ],
)
def test_invalid_input_is_rejected(texts, targets, message):
    with pytest.raises(ValueError, match=message):
        NoteClassifier().fit(texts, targets)
