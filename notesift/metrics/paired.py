"""The paired comparison of two models: a permutation test that swaps their predictions patient by patient."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.sparse import csc_array

from notesift.metrics.confusion import RATIO_CELLS, Confusion, FloatArray, compute_ratio
from notesift.metrics.intervals import SamplingDesign
from notesift.metrics.multilabel import ConfusionIndicators, append_micro_counts

SIGNIFICANCE_LEVEL = 0.05
PERMUTATION_COUNT = 20_000
_MAX_EXACT_OUTCOMES = 100_000
_MAX_SAMPLED_MAGNITUDES = 100
_MIN_HEAVY_COUNT = 3
"""By the rule of three, a sample with no event is compatible with a mean of 3."""
_TOLERANCE = 1e-10


class PairedTest(NamedTuple):
    difference: float
    low: float
    high: float
    p_value: float
    patients_favouring_first: int
    patients_favouring_second: int


_UNDEFINED = PairedTest(np.nan, np.nan, np.nan, np.nan, 0, 0)


def build_paired_differences(
    first: ConfusionIndicators,
    second: ConfusionIndicators,
    labels: Sequence[str],
    design: SamplingDesign,
    metric: str = "f1",
    derived: Sequence[str] = (),
) -> pd.DataFrame:
    """Return a `PairedTest` of first minus second for each label, `micro` and `macro`.

    `macro` is over the labels for which both models' `metric` is defined.
    """
    is_averaged = np.array([label not in derived for label in labels], dtype=bool)
    first_counts, second_counts = (
        append_micro_counts(model.compute_confusion(design.weights), is_averaged) for model in (first, second)
    )
    slopes = _compute_slopes(first_counts, second_counts, metric)
    by_patient = csc_array((design.weights, (design.patients, np.arange(len(design.weights)))))
    tp_changes, fp_changes = (by_patient @ cells for cells in (first.tp - second.tp, first.fp - second.fp))
    label_slopes = np.nan_to_num(slopes[:, :-1])
    by_label = csc_array(tp_changes * label_slopes[0] + fp_changes * label_slopes[1])
    is_in_macro = is_averaged & np.isfinite(slopes[0, :-1])
    macro_weights = is_in_macro / max(is_in_macro.sum(), 1)
    contributions = [
        *np.split(by_label.data, by_label.indptr[1:-1]),
        (tp_changes * slopes[0, -1] + fp_changes * slopes[1, -1]) @ is_averaged,
        by_label @ macro_weights,
    ]
    steps = np.abs(slopes).max(axis=0)
    steps = np.append(steps, np.nansum(steps[:-1] * macro_weights**2) if is_in_macro.any() else np.nan)
    min_weight, max_weight = design.weights.min(), design.weights.max()
    tests = [
        _UNDEFINED if np.isnan(step) else _test_contributions(values, step * min_weight, step * max_weight, design.seed)
        for values, step in zip(contributions, steps, strict=True)
    ]

    rows, columns = (first.fp + first.fn - second.fp - second.fn).nonzero()
    patients = design.patients[rows]
    label_counts = np.bincount(np.unique([columns, patients], axis=1)[0], minlength=len(labels))
    total_count = len(np.unique(patients[is_averaged[columns]]))
    table = pd.DataFrame(tests)
    table.insert(3, "patients_differing", [*label_counts, total_count, total_count])
    table.insert(0, "label", [*labels, "micro", "macro"])
    return table


def _compute_slopes(first: Confusion, second: Confusion, metric: str) -> FloatArray:
    """Return what one more true positive (row 0) or false positive (row 1) of `first` adds to the difference.

    For ratios N1/D1 and N2/D2, the difference is exactly (mean(D) * (N1 - N2) - mean(N) * (D1 - D2)) / (D1 * D2).
    That is a sum over patients, and swapping a patient's predictions changes neither mean.
    """
    success_cells, error_cells = RATIO_CELLS[metric]

    def split_ratio(counts: Confusion) -> FloatArray:
        successes = sum(getattr(counts, cell) for cell in success_cells) * (2 if metric == "f1" else 1)
        return np.array([successes, successes + sum(getattr(counts, cell) for cell in error_cells)])

    first_terms, second_terms = split_ratio(first), split_ratio(second)
    numerator, denominator = (first_terms + second_terms) / 2
    changes = (split_ratio(Confusion(tp=1, tn=0, fp=0, fn=-1)), split_ratio(Confusion(tp=0, tn=-1, fp=1, fn=0)))
    scale = compute_ratio(1, first_terms[1] * second_terms[1])
    return np.array([(denominator * change[0] - numerator * change[1]) * scale for change in changes])


def _test_contributions(contributions: FloatArray, min_step: float, max_step: float, seed: int) -> PairedTest:
    """Test the sum of the patients' `contributions`. A step is that of one discordant note, at an extreme weight."""
    contributions = contributions[np.abs(contributions) > _TOLERANCE * min_step]
    difference, magnitudes = float(contributions.sum()), np.abs(contributions)
    # With unequal weights, the sample may have missed discordant notes that would outweigh all that it has.
    excess_step = max_step - min_step
    unobserved = [excess_step] * (_MIN_HEAVY_COUNT - int(np.sum(magnitudes >= excess_step / 2)))
    outcomes, probabilities = _compute_null_distribution(np.append(magnitudes, unobserved), seed)
    p_value = min(1.0, probabilities[outcomes >= abs(difference) - _TOLERANCE].sum())
    order = np.argsort(-outcomes)
    critical_value = outcomes[order[np.searchsorted(probabilities[order].cumsum(), SIGNIFICANCE_LEVEL, "right")]]
    # Two pseudo-observations keep the interval from collapsing where few patients are discordant.
    margin = max(critical_value, 1.96 * np.sqrt(np.sum(magnitudes**2) + 2 * max_step**2))
    margin_towards_zero = critical_value if p_value <= SIGNIFICANCE_LEVEL else max(margin, abs(difference))
    below, above = (margin_towards_zero, margin) if difference > 0 else (margin, margin_towards_zero)
    return PairedTest(
        difference,
        max(difference - below, -1.0),
        min(difference + above, 1.0),
        p_value,
        int(np.sum(contributions > 0)),
        int(np.sum(contributions < 0)),
    )


def _compute_null_distribution(magnitudes: FloatArray, seed: int) -> tuple[FloatArray, FloatArray]:
    """Return the absolute sums of `magnitudes` under random signs, and their probabilities: exact, or else sampled."""
    from scipy.special import gammaln

    sizes, counts = np.unique(magnitudes[magnitudes > 0].round(15), return_counts=True)
    if np.log(counts + 1).sum() <= np.log(_MAX_EXACT_OUTCOMES):
        sums, probabilities = np.zeros(1), np.ones(1)
        for size, count in zip(sizes, counts, strict=True):
            positives = np.arange(count + 1)
            log_binomial = gammaln(count + 1) - gammaln(positives + 1) - gammaln(count - positives + 1)
            sums = np.add.outer(sums, size * (2 * positives - count)).ravel()
            probabilities = np.outer(probabilities, np.exp(log_binomial - count * np.log(2))).ravel()
        return np.abs(sums), probabilities
    rng = np.random.default_rng(seed)
    # Past the largest magnitudes, the many small ones sum to a normal variable.
    sums = rng.normal(0, np.sqrt(np.sum((counts * sizes**2)[:-_MAX_SAMPLED_MAGNITUDES])), PERMUTATION_COUNT)
    for size, count in zip(sizes[-_MAX_SAMPLED_MAGNITUDES:], counts[-_MAX_SAMPLED_MAGNITUDES:], strict=True):
        sums += size * (2 * rng.binomial(count, 0.5, PERMUTATION_COUNT) - count)
    # One outcome is the maximum, so that a sampled p-value is never 0.
    sums[0] = magnitudes.sum()
    return np.abs(sums), np.full(PERMUTATION_COUNT, 1 / PERMUTATION_COUNT)
