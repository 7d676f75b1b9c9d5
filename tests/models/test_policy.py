import pytest

from notesift.models.policy import DecisionPolicy

THRESHOLDS = {"A": 0.5, "B": 0.0, "C": 0.9}


@pytest.mark.parametrize(
    ("scores", "fall_back", "labels"),
    [
        ({"A": 0.5}, False, ["A", "AB"]),
        ({"A": 0.49, "B": 0}, False, []),
        ({"A": 0.2, "C": 0.3}, True, ["C"]),
        ({"A": 0.2}, True, ["A", "AB"]),
        ({}, True, []),
    ],
)
def test_select_labels(scores, fall_back, labels):
    assert DecisionPolicy(THRESHOLDS, {"AB": ("A", "B")}, fall_back).select_labels(scores) == labels
