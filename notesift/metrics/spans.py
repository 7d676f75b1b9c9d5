"""Precision and recall of spans. An overlap is not one-to-one, so each ratio has its own count of successes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy.sparse import csr_array

from notesift.metrics.confusion import FloatArray, compute_ratio
from notesift.metrics.intervals import SamplingDesign, compute_percentile_interval, compute_wilson_interval

SPAN_COUNTS = ("gold", "recalled", "predicted", "correct")
SPAN_RATIOS = ("precision", "recall", "f1")


def _compute_ratios(counts: FloatArray) -> FloatArray:
    """Map `SPAN_COUNTS` on the last axis to `SPAN_RATIOS`."""
    gold, recalled, predicted, correct = np.moveaxis(counts, -1, 0)
    precision, recall = compute_ratio(correct, predicted), compute_ratio(recalled, gold)
    f1 = np.where((precision == 0) | (recall == 0), 0.0, compute_ratio(2 * precision * recall, precision + recall))
    return np.stack([precision, recall, f1], axis=-1)


def _replace_successes(counts: FloatArray, rates: FloatArray) -> FloatArray:
    """Return `counts` with the recall and the precision in `rates`."""
    totals = counts[:, ::2]
    return np.stack([totals, totals * rates], axis=-1).reshape(counts.shape)


def build_span_metrics(
    note_indices: NDArray[np.intp],
    measure_indices: NDArray[np.intp],
    is_gold: NDArray[np.bool_],
    is_matched: NDArray[np.bool_],
    shape: Sequence[int],
) -> pd.DataFrame:
    """Return a row for each measure: `SPAN_COUNTS`, and `SPAN_RATIOS` with `_low` and `_high` from resampling notes.

    The arrays have an item for each gold or predicted span. `shape` is the note count and the measure count.
    """
    note_count, measure_count = shape
    columns = len(SPAN_COUNTS) * measure_indices + 2 * ~is_gold
    cells = np.append(note_indices, note_indices[is_matched]), np.append(columns, columns[is_matched] + 1)
    by_note = csr_array((np.ones(len(cells[0])), cells), (note_count, measure_count * len(SPAN_COUNTS)))
    counts = by_note.sum(axis=0).reshape(measure_count, -1)
    draws = SamplingDesign.from_rows(note_count).bootstrap_statistic(
        lambda weights: _compute_ratios((weights @ by_note).reshape(len(weights), measure_count, -1))
    )
    low, high = compute_percentile_interval(draws)
    # A ratio with no errors or no successes is the same in every resample, so it gets Wilson's interval.
    wilson_counts = (
        _replace_successes(counts, bound) for bound in compute_wilson_interval(counts[:, 1::2], counts[:, ::2])
    )
    wilson_low, wilson_high = map(_compute_ratios, wilson_counts)
    estimates = {
        "": _compute_ratios(counts),
        "_low": np.where(low == high, wilson_low, low),
        "_high": np.where(low == high, wilson_high, high),
    }
    return pd.DataFrame(counts.astype(int), columns=SPAN_COUNTS).assign(
        **{
            f"{name}{suffix}": values[:, index]
            for index, name in enumerate(SPAN_RATIOS)
            for suffix, values in estimates.items()
        }
    )
