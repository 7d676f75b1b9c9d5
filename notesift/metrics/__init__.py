"""The only place where tp, tn, fp, fn, and anything derived from them, is computed.

Gold is 1, 0 or NaN; a NaN is a label that nobody judged, and counts nowhere.
"""

from notesift.metrics.agreement import compute_kappa, compute_pairwise_kappa
from notesift.metrics.confusion import COUNTS, RATIOS, Confusion, count_confusion
from notesift.metrics.intervals import SamplingDesign, compute_percentile_interval, compute_wilson_interval
from notesift.metrics.multilabel import ConfusionIndicators, build_label_metrics
from notesift.metrics.paired import build_paired_differences
from notesift.metrics.ranking import compute_auc, compute_ks_test, compute_pr_curve, compute_roc_curve
from notesift.metrics.thresholds import Choice, Goal, Sweep, sweep

__all__ = [
    "COUNTS",
    "RATIOS",
    "Choice",
    "Confusion",
    "ConfusionIndicators",
    "Goal",
    "SamplingDesign",
    "Sweep",
    "build_label_metrics",
    "build_paired_differences",
    "compute_auc",
    "compute_kappa",
    "compute_ks_test",
    "compute_pairwise_kappa",
    "compute_percentile_interval",
    "compute_pr_curve",
    "compute_roc_curve",
    "compute_wilson_interval",
    "count_confusion",
    "sweep",
]
