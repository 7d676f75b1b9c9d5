"""Ranking unlabelled notes."""

import pytest

from notesift.annotations.dataset import AnnotatedNote, Annotations
from notesift.models.registry import TASKS
from notesift.training.active_learning import rank_unlabelled

POOL = [f"Slept well on night {night}." for night in range(20)] + ["He fell near the bed.", "Home with hospice."]


def build_answers(label, rows):
    notes = [AnnotatedNote(str(row), text, frozenset([label] * target)) for row, (text, target) in enumerate(rows)]
    return Annotations(notes, (label,))


def test_a_note_like_the_rare_positives_is_ranked_first(pipeline):
    rows = [("She fell at home.", 1), ("Fell at lunch.", 1)] + [(f"Slept well, day {day}.", 0) for day in range(20)]
    ranking = rank_unlabelled(build_answers("FALL", rows), POOL, pipeline=pipeline)
    assert ranking[0] == 20
    assert sorted(ranking) == list(range(len(POOL)))


@pytest.mark.parametrize("rows", [[], [("Ate lunch.", 0)], [("Hospice.", 1)]])
def test_the_rules_rank_a_label_without_both_classes(pipeline, rows):
    assert rank_unlabelled(build_answers("HOS", rows), POOL, TASKS.load_object("goc"), pipeline)[0] == 21


@pytest.mark.parametrize("rows", [[], [("Fell.", 1), ("Slept.", 0)], [("Fell.", 1), ("fell.", 0)], [("", 1), (".", 0)]])
def test_any_answers_give_a_permutation(pipeline, rows):
    answers = build_answers("FALL", rows)
    assert sorted(rank_unlabelled(answers, POOL, pipeline=pipeline)) == list(range(len(POOL)))
    assert rank_unlabelled(answers, [], pipeline=pipeline) == []
