"""Regularised logistic regression, and the threshold of a probability.

The solvers are SciPy's. scikit-learn's estimator takes no offset, prior mean or factored matrix.
"""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import Bounds, minimize
from scipy.special import expit, logit

from notesift.metrics import sweep
from notesift.nlp.arrays import BoolArray
from notesift.training.passages import FloatArray

_BIAS_SCALE = 10.0
"""The standard deviation of the bias's prior, which keeps it finite if there is one class."""
_GRADIENT_TOLERANCE = 0.1
_L2_PENALTY = 0.15
_MIN_PROBABILITY = 1e-4


def fit_ridge(matrix: Any, target: BoolArray, weights: FloatArray, offset: ArrayLike = 0) -> tuple[FloatArray, float]:
    """Return the coefficients and bias under a standard normal prior. Scale a column up to penalise it less.

    `matrix` may be a `LinearOperator`. `offset` is added to each row's logit.
    """
    transposed = matrix.T
    curvature: dict[str, FloatArray] = {}

    def multiply(vector: FloatArray) -> FloatArray:
        return np.asarray(matrix @ vector[:-1] + _BIAS_SCALE * vector[-1])

    def multiply_transposed(vector: FloatArray) -> FloatArray:
        return np.append(transposed @ vector, _BIAS_SCALE * vector.sum())

    def compute_loss(parameters: FloatArray) -> tuple[float, FloatArray]:
        logits = multiply(parameters) + np.asarray(offset, float)
        loss = weights @ (np.logaddexp(0, logits) - target * logits) + parameters @ parameters / 2
        return loss, multiply_transposed(weights * (expit(logits) - target)) + parameters

    def multiply_hessian(parameters: FloatArray, vector: FloatArray) -> FloatArray:
        if curvature.get("parameters") is None or not np.array_equal(curvature["parameters"], parameters):
            probabilities = expit(multiply(parameters) + offset)
            curvature.update(parameters=parameters, values=weights * probabilities * (1 - probabilities))
        return multiply_transposed(curvature["values"] * multiply(vector)) + vector

    options = {"gtol": _GRADIENT_TOLERANCE, "initial_trust_radius": 10.0}
    start = np.zeros(matrix.shape[1] + 1)
    solution = minimize(compute_loss, start, method="trust-ncg", jac=True, hessp=multiply_hessian, options=options).x
    return solution[:-1], float(_BIAS_SCALE * solution[-1])


def fit_with_prior(
    matrix: FloatArray, target: BoolArray, weights: FloatArray, mean: ArrayLike, deviation: ArrayLike
) -> tuple[FloatArray, float]:
    """Return the coefficients and bias under a normal prior with the given `mean` and `deviation` for each column."""
    coefficients, bias = fit_ridge(matrix * deviation, target, weights, matrix @ np.asarray(mean, float))
    return np.asarray(coefficients * deviation + mean, float), bias


def fit_elastic_net(
    matrix: FloatArray, target: BoolArray, weights: FloatArray, offset: FloatArray, l1_penalties: FloatArray
) -> FloatArray:
    """Return the coefficients, with an L1 penalty for each column and a weak L2 penalty. There is no bias."""

    # Each coefficient is the difference of two non-negative parts, which makes the L1 term smooth.
    def compute_loss(parts: FloatArray) -> tuple[float, FloatArray]:
        coefficients = parts[:size] - parts[size:]
        logits = matrix @ coefficients + offset
        loss = weights @ (np.logaddexp(0, logits) - target * logits) + _L2_PENALTY * coefficients @ coefficients / 2
        gradient = (weights * (expit(logits) - target)) @ matrix + _L2_PENALTY * coefficients
        return loss + penalties @ parts, np.concatenate([gradient, -gradient]) + penalties

    size, penalties = matrix.shape[1], np.tile(l1_penalties, 2)
    options = {"gtol": 0.05, "ftol": 1e-4}
    parts = minimize(compute_loss, np.zeros(2 * size), method="L-BFGS-B", jac=True, bounds=Bounds(0), options=options).x
    return np.asarray(parts[:size] - parts[size:])


def select_f1_threshold(gold: FloatArray, probabilities: FloatArray, weights: FloatArray) -> float:
    """Return the threshold that maximises the expected F1, given out-of-fold `probabilities` and 0/1 `gold`.

    For calibrated probabilities it is half of the best F1 (Lipton et al., 2014). Platt scaling estimates it from all
    notes, whereas the maximum of the observed F1 follows single positives.
    """
    logits = logit(probabilities.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
    (slope,), bias = fit_with_prior(logits[:, None], gold == 1, weights / weights.mean(), [1.0], [0.2])
    calibrated = expit(max(slope, 0.1) * logits + bias)
    # Each note is a positive with its probability, and a negative otherwise.
    expected = sweep(
        np.repeat([1, 0], len(gold)),
        np.tile(calibrated, 2),
        np.append(weights * calibrated, weights * (1 - calibrated)),
    )
    return float(expit((logit(expected.confusion.f1.max() / 2) - bias) / max(slope, 0.1)))
