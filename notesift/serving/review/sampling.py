"""The order in which a run's notes are drawn, such that a review may stop after any of them.

Each stratum is shuffled, and the strata are interleaved by a schedule that depends only on their sizes. So any prefix
of the order holds a simple random sample of each stratum, and a note's draw probability is its stratum's sampling rate.
"""

from collections import Counter
from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

MAX_LABEL_STRATA = 8
OTHER_LABELS, BELOW_THRESHOLD, NO_EVIDENCE = "other labels", "below threshold", "no evidence"


def assign_strata(positive_labels: Sequence[Collection[str]], has_evidence: Sequence[bool]) -> list[str]:
    """One stratum for each note: its rarest label among the most frequent ones, or else its kind of negative."""
    counts = Counter(label for labels in positive_labels for label in labels)
    rarest_first = sorted(counts, key=lambda label: (counts[label], label))[-MAX_LABEL_STRATA:]
    names = {label: f"{label} given" for label in rarest_first}
    return [
        next((names[label] for label in rarest_first if label in labels), OTHER_LABELS)
        if labels
        else (BELOW_THRESHOLD if scored else NO_EVIDENCE)
        for labels, scored in zip(positive_labels, has_evidence, strict=True)
    ]


def draw_order(strata: Sequence[str], seed: int) -> NDArray[np.intp]:
    """The note indices in draw order, starting with one note of each stratum.

    Half of the draws are shared equally, so that rare labels are seen. Half go by size, so that the mass of negatives,
    on which recall rests, is sampled at least half as densely as in a plain random sample.
    """
    rng = np.random.default_rng(seed)
    codes = {name: code for code, name in enumerate(sorted(set(strata)))}
    stratum = np.array([codes[name] for name in strata])
    sort_keys = np.empty(len(strata))
    for code in codes.values():
        indices = rng.permutation(np.flatnonzero(stratum == code))
        share = 1 / len(codes) + len(indices) / len(strata)
        # The jitter keeps a blind reviewer from inferring a note's stratum from its rank.
        sort_keys[indices] = (np.arange(len(indices)) + rng.random(len(indices))) / share
        sort_keys[indices[0]] = -rng.random()
    return np.argsort(sort_keys, kind="stable")


def count_contiguous_draws(ranks: Iterable[int]) -> int:
    """The length of the prefix 0, 1, 2, ... in `ranks`. Draws after a gap are not a random sample."""
    return next(count for count, rank in enumerate([*sorted(set(ranks)), -1]) if rank != count)


def compute_draw_probabilities(drawn_strata: Iterable[str], sizes: Mapping[str, int]) -> dict[str, float]:
    """Each stratum's draw probability. Empty while any stratum has no draw, since no weight can represent it."""
    counts = Counter(drawn_strata)
    return {name: counts[name] / size for name, size in sizes.items()} if len(counts) == len(sizes) else {}


def select_validation_groups(
    draws: Iterable[tuple[str, Collection[Hashable]]], share: float, training_groups: Mapping[Hashable, int]
) -> dict[Hashable, bool]:
    """Map each grouping key (patient or text) to whether it is held out. `draws` has each note's stratum and keys.

    A stratum's first note is held out, and then `share` of it. A note's cohort depends only on earlier draws, so it is
    stable as the review grows. `training_groups` are never held out. Each has the index of the first draw that
    it may influence, so that no earlier note moves from training to validation.
    """
    is_validation: dict[Hashable, bool] = {}
    drawn_counts, validation_counts = Counter[str](), Counter[str]()
    for rank, (stratum, groups) in enumerate(draws):
        is_validation |= {group: False for group in groups if training_groups.get(group, rank + 1) <= rank}
        drawn_counts[stratum] += 1
        is_held_out = next(
            (is_validation[group] for group in groups if group in is_validation),
            validation_counts[stratum] < share * drawn_counts[stratum],
        )
        validation_counts[stratum] += is_held_out
        is_validation |= {group: is_held_out for group in groups if group not in is_validation}
    return is_validation | dict.fromkeys(training_groups, False)
