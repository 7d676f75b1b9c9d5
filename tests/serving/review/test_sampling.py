from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from notesift.metrics import count_confusion
from notesift.serving.review.sampling import (
    MAX_LABEL_STRATA,
    assign_strata,
    compute_draw_probabilities,
    count_contiguous_draws,
    draw_order,
)


def test_a_note_goes_to_its_rarest_label():
    positive_labels = [("A",), ("A", "B"), ("A",), (), ()]
    strata = assign_strata(positive_labels, [True, True, True, True, False])
    assert strata == ["A given", "B given", "A given", "below threshold", "no evidence"]


def test_thousands_of_codes_make_few_strata():
    assert len(set(assign_strata([(str(n % 1000),) for n in range(3000)], [True] * 3000))) == MAX_LABEL_STRATA + 1


@given(st.lists(st.sampled_from("aaaaaaabbc"), min_size=1, max_size=80), st.integers(0, 2**256))
def test_any_prefix_of_the_order_represents_the_whole_run(strata, seed):
    order, sizes = draw_order(strata, seed), Counter(strata)
    assert sorted(order) == list(range(len(strata)))
    for stop in range(len(strata) + 1):
        drawn = [strata[note] for note in order[:stop]]
        probabilities = compute_draw_probabilities(drawn, sizes)
        assert bool(probabilities) == (stop >= len(sizes))
        assert not probabilities or sum(1 / probabilities[name] for name in drawn) == pytest.approx(len(strata))


@pytest.mark.parametrize(("ranks", "length"), [([], 0), ([1, 2], 0), ([2, 0, 1, 1], 3), ([0, 1, 3, 4], 2)])
def test_the_sample_ends_at_the_first_gap(ranks, length):
    assert count_contiguous_draws(ranks) == length


def test_a_review_that_stops_anywhere_gives_unbiased_counts():
    """The file is sorted by truth, so a draw order correlated with the file order would fail too."""
    rng, notes, rounds, stops = np.random.default_rng(1), 2000, 1000, (4, 9, 40, 200)
    gold = np.arange(notes) < 200
    predicted = np.where(gold, rng.random(notes) < 0.6, rng.random(notes) < 0.02)
    other, has_weak_evidence = rng.random(notes) < 0.01, rng.random(notes) < np.where(gold, 0.4, 0.03)
    strata = assign_strata(
        [["A"] * int(a) + ["B"] * int(b) for a, b in zip(predicted, other, strict=True)],
        predicted | other | has_weak_evidence,
    )
    truth, sizes = count_confusion(gold, predicted), Counter(strata)
    weighted, unweighted = {stop: [] for stop in stops}, []
    for seed in range(rounds):
        order = draw_order(strata, seed)
        for stop in stops:
            drawn = order[:stop]
            probabilities = compute_draw_probabilities((strata[note] for note in drawn), sizes)
            weighted[stop].append(
                count_confusion(gold[drawn], predicted[drawn], [1 / probabilities[strata[note]] for note in drawn])
            )
        unweighted.append(count_confusion(gold[drawn], predicted[drawn]).recall)
    for stop in stops:
        for cell in ("tp", "fp", "fn", "tn"):
            estimates = np.array([getattr(confusion, cell) for confusion in weighted[stop]])
            assert abs(estimates.mean() - getattr(truth, cell)) < 3.5 * estimates.std() / rounds**0.5, (stop, cell)
    for metric in ("precision", "recall"):
        mean = np.mean([getattr(confusion, metric) for confusion in weighted[200]])
        assert mean == pytest.approx(getattr(truth, metric), abs=0.015)
    assert np.mean(unweighted) > truth.recall + 0.03
