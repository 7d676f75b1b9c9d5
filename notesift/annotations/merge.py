"""Merge several annotators' rows for one note."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from notesift.annotations.options import MergeRule

MERGE_RULE_DESCRIPTIONS: dict[MergeRule, str] = {
    "majority": "an adjudicated row takes precedence; otherwise a label is positive if at least half of its "
    "annotators assigned it",
    "any": "an adjudicated row takes precedence; otherwise a label is positive if any annotator assigned it",
    "all": "an adjudicated row takes precedence; otherwise a label is positive if all of its annotators assigned it",
    "first": "the first row with each text is kept",
}


def is_adjudicator(annotator: str) -> bool:
    return re.search("adjudicat|consensus", annotator, re.IGNORECASE) is not None


class Vote(NamedTuple):
    """One row's judgements."""

    annotator: str
    adjudicated: bool
    positive: frozenset[str]
    unjudged: frozenset[str]


def merge_votes(votes: Sequence[Vote], rule: MergeRule) -> tuple[frozenset[str], frozenset[str]]:
    """Return the positive labels and the unjudged labels under `rule`."""
    if rule == "first" or len(votes) == 1:
        return votes[0].positive, votes[0].unjudged
    latest_votes = select_latest_votes(votes)
    positive = set()
    for label in frozenset().union(*(vote.positive for vote in latest_votes)):
        label_votes = [vote for vote in latest_votes if label not in vote.unjudged]
        label_votes = [vote for vote in label_votes if vote.adjudicated][-1:] or label_votes
        positive_fraction = sum(label in vote.positive for vote in label_votes) / len(label_votes)
        if {"majority": positive_fraction >= 0.5, "any": positive_fraction > 0, "all": positive_fraction == 1}[rule]:
            positive.add(label)
    return frozenset(positive), frozenset.intersection(*(vote.unjudged for vote in latest_votes))


def select_latest_votes(votes: Sequence[Vote]) -> list[Vote]:
    """Return one vote per annotator. A later row overrides an earlier one, except for its unjudged labels."""
    latest_votes: dict[tuple[str, bool], Vote] = {}
    for vote in votes:
        earlier = latest_votes.pop((vote.annotator, vote.adjudicated), vote)
        latest_votes[vote.annotator, vote.adjudicated] = vote._replace(
            positive=vote.positive | (earlier.positive & vote.unjudged), unjudged=vote.unjudged & earlier.unjudged
        )
    return list(latest_votes.values())


def build_ratings(notes: Sequence[Sequence[Vote]], labels: Sequence[str]) -> dict[str, NDArray[np.float64]]:
    """Build each label's (annotators, multiply annotated notes) array. Adjudicators are not independent, so are
    excluded.
    """
    note_votes = [
        [vote for vote in select_latest_votes(votes) if not vote.adjudicated] for votes in notes if len(votes) > 1
    ]
    note_votes = [independent_votes for independent_votes in note_votes if len(independent_votes) > 1]
    annotators = {
        name: row
        for row, name in enumerate(
            Counter(vote.annotator for independent_votes in note_votes for vote in independent_votes)
        )
    }
    if not note_votes:
        return {}
    template = np.full((len(annotators), len(note_votes)), np.nan)
    for note_index, independent_votes in enumerate(note_votes):
        template[[annotators[vote.annotator] for vote in independent_votes], note_index] = 0
    ratings = {label: template.copy() for label in labels}
    for note_index, independent_votes in enumerate(note_votes):
        for vote in independent_votes:
            for label in (vote.positive | vote.unjudged) & ratings.keys():
                ratings[label][annotators[vote.annotator], note_index] = np.nan if label in vote.unjudged else 1
    return ratings
