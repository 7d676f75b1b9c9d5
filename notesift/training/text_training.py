"""Fit a `TextModel`: choose each label's pooling out of fold, and stack the text logit with the rule matches."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from notesift.annotations.dataset import Annotations
from notesift.evaluation.splits import Fold
from notesift.models.task import TaskSpec
from notesift.nlp.arrays import BoolArray, IntArray
from notesift.nlp.tokens import hash_token
from notesift.training.embedding import Encoder
from notesift.training.logistic import fit_with_prior
from notesift.training.matrices import PassageTargets, build_targets, number_patients, sample_stratified_rows
from notesift.training.passages import FloatArray, Passages
from notesift.training.text_model import (
    MAX_CANDIDATES,
    MIN_CANDIDATE_LOGIT,
    TextWeights,
    build_rule_matrix,
    mask_rule_passages,
    pool_maximum,
    select_top_rows,
)
from notesift.training.text_regression import Instances, TextFit, TextMatrices

_MAX_ROWS_PER_CLASS = 2_500
_HARD_NEGATIVES_PER_NOTE, _RANDOM_NEGATIVE_COUNT = 2, 500
_MIN_NOTE_POOLING_GAIN, _MIN_NOTE_POOLING_GAIN_WITH_QUOTES = 2.0, 10.0
"""In log-likelihood. Passage pooling wins a near tie, as the rest of a long note cannot dilute it."""
_DROPOUT = 0.15
_SLOPE_PRIOR, _OWN_MATCH_PRIOR, _OTHER_MATCH_PRIOR = (1.0, 0.5), (2.0, 3.0), (0.0, 0.5)
"""The mean and standard deviation of the calibrator's coefficients."""
_EMPTY_NOTE_LOGIT = -10.0


class _LabelFit(NamedTuple):
    by_passage: bool
    fold_fits: list[TextFit]
    """One for each fold, and then one on all notes."""
    instance_logits: FloatArray
    """Out of fold."""
    text_logits: FloatArray
    """Out of fold, pooled by note."""


class TextTrainer:
    def __init__(self, passages: Passages, annotations: Annotations, task: TaskSpec, folds: Sequence[Fold]) -> None:
        """`folds` must test each note at most once. A note that none tests is not used for calibration."""
        self.passages, self.annotations, self.task = passages, annotations, task
        self.matrices, all_rows = TextMatrices(passages), np.arange(len(annotations))
        patients = number_patients(annotations)
        self.folds = [*folds, (all_rows, all_rows[:0])]
        self.recurring_masks = [self.matrices.mask_recurring_features(rows, patients) for rows, _ in self.folds]
        rule_labels = {label for prediction in passages.rule_predictions for label in prediction.scores}
        self.rule_keys = np.unique(np.array(list(map(hash_token, rule_labels)), np.uint64))
        self.rule_matrix = build_rule_matrix(passages.rule_predictions, self.rule_keys)
        self.passage_counts = np.bincount(passages.note, minlength=len(annotations))

    def fit_stages(self, encoder: Encoder | None) -> tuple[list[TextWeights], FloatArray]:
        """Return the stages of a `TextModel`, and its out-of-fold probabilities of shape (labels, notes)."""
        targets = build_targets(self.passages, self.annotations, self.task.labels)
        trainers = [_LabelTrainer(self, *pair) for pair in zip(self.task.labels, targets, strict=True)]
        fits = [trainer.fit_linear() for trainer in trainers]
        stages = [self._calibrate_stage(trainers, fits)]
        if encoder:
            fits = [trainer.fit_encoder(fit, encoder) for trainer, fit in zip(trainers, fits, strict=True)]
            stages.append(self._calibrate_stage(trainers, fits))
        return [weights for weights, _ in stages], stages[-1][1] * (self.passage_counts > 0)

    def _calibrate_stage(self, trainers: list[_LabelTrainer], fits: list[_LabelFit]) -> tuple[TextWeights, FloatArray]:
        """Both regressions are linear, so the calibrator's slope is multiplied into the text weights."""
        columns, probabilities = [], np.zeros((len(fits), len(self.annotations)))
        for trainer, fit, label_probabilities in zip(trainers, fits, probabilities, strict=True):
            for train_rows, test_rows in self.folds:
                slope, rule_weights, bias = trainer.fit_calibrator(fit.text_logits, train_rows)
                logits = slope * fit.text_logits[test_rows] + self.rule_matrix[test_rows] @ rule_weights + bias
                label_probabilities[test_rows] = expit(logits)
            text = fit.fold_fits[-1]
            columns.append(
                (slope * text.weights, slope * text.embedding_weights, slope * text.bias + bias, rule_weights)
            )
        weights, embedding_weights, biases, all_rule_weights = map(np.array, zip(*columns, strict=True))
        is_kept = weights.any(axis=0)
        stage = TextWeights(
            self.matrices.keys[is_kept],
            np.ascontiguousarray(weights[:, is_kept], np.float32),
            embedding_weights.astype(np.float32),
            biases,
            np.array([fit.by_passage for fit in fits]),
            self.rule_keys,
            all_rule_weights,
            np.array(max(np.quantile(self.passage_counts, 0.9), 1)),
        )
        return stage, probabilities


class _LabelTrainer:
    def __init__(self, trainer: TextTrainer, label: str, target: PassageTargets) -> None:
        self._trainer, self._matrices, self._label, self._target = trainer, trainer.matrices, label, target
        self._gold, self._is_match = trainer.annotations.get_gold(label), mask_rule_passages(trainer.passages, label)
        self._is_calibration_row = np.isin(np.arange(len(self._gold)), np.concatenate([t for _, t in trainer.folds]))
        self._is_calibration_row &= ~np.isnan(self._gold) & (trainer.passage_counts > 0)
        self._own_columns = np.tile(trainer.rule_keys == hash_token(label), 2)
        self._definition = np.zeros(0)

    def fit_linear(self) -> _LabelFit:
        """Fit both poolings, and return the one with the lower out-of-fold log loss."""
        notes, passages = self._matrices.notes, self._matrices.passages
        by_note = self._cross_validate(False, notes, lambda fold: self._fit_notes(notes, fold))
        if np.quantile(self._trainer.passage_counts, 0.9) <= 1:  # The notes are passages, so the poolings are equal.
            logits = by_note.text_logits[passages.note]
            return by_note._replace(by_passage=True, instance_logits=logits)
        by_passage = self._cross_validate(
            True, passages, lambda fold: self._mine_passages(by_note.fold_fits[fold], fold)
        )
        gain = self._compute_log_loss(by_passage) - self._compute_log_loss(by_note)
        min_gain = _MIN_NOTE_POOLING_GAIN_WITH_QUOTES if self._target.quoted.any() else _MIN_NOTE_POOLING_GAIN
        return by_note if gain > min_gain else by_passage

    def fit_encoder(self, linear: _LabelFit, encoder: Encoder) -> _LabelFit:
        """Refit with embeddings, on the notes or on the passages that the linear model ranks highest."""
        task, label, passages = self._trainer.task, self._label, self._trainer.passages
        self._definition = encoder([task.definitions.get(label) or task.titles.get(label) or label.replace("_", " ")])[
            0
        ]
        if not linear.by_passage:
            notes = replace(self._matrices.notes, embeddings=encoder.embed_notes(passages.texts).astype(float))
            return self._cross_validate(False, notes, lambda fold: self._fit_notes(notes, fold))
        slope, _, bias = self.fit_calibrator(linear.text_logits, np.arange(len(self._gold)))
        ranking, is_positive = np.where(self._is_match, np.inf, linear.instance_logits), self._target.quoted.copy()
        is_positive[select_top_rows(passages.note, ranking, self._target.unquoted, 1)] = True
        candidates = np.union1d(
            select_top_rows(passages.note, ranking, np.ones(len(passages), bool), 1),
            select_top_rows(passages.note, ranking, slope * ranking + bias >= MIN_CANDIDATE_LOGIT, MAX_CANDIDATES),
        )
        rows = np.union1d(candidates, np.flatnonzero(is_positive))
        instances = replace(self._matrices.passages[rows], embeddings=encoder(passages.get_texts(rows)).astype(float))
        is_judged = (is_positive | self._target.negative)[rows]
        return self._cross_validate(
            True,
            instances[rows.searchsorted(candidates)],
            lambda fold: self._fit_rows(instances, is_positive[rows], is_judged, fold),
        )

    def fit_calibrator(self, text_logits: FloatArray, rows: IntArray) -> tuple[float, FloatArray, float]:
        """Return the slope of the text logit, the weights of the rule matches, and the bias.

        Rules do worse on new notes than on those that they were written for. Dropout of either input keeps a weight
        on the other.
        """
        rows = rows[self._is_calibration_row[rows]]
        matrix, target = np.column_stack([text_logits[rows], self._trainer.rule_matrix[rows]]), self._gold[rows] == 1
        has_match = matrix[:, 1:][:, self._own_columns].any(axis=1)
        without_rules, without_text = matrix[has_match], matrix[has_match]
        without_rules[:, 1:][:, self._own_columns] = 0
        without_text[:, 0] = np.median(matrix[~target, 0]) if not target.all() else 0
        priors = [_SLOPE_PRIOR, *(_OWN_MATCH_PRIOR if own else _OTHER_MATCH_PRIOR for own in self._own_columns)]
        means, deviations = np.array(priors).T
        means[1 + len(self._trainer.rule_keys) :] = 0  # A weak match may be evidence for either class.
        coefficients, bias = fit_with_prior(
            np.vstack([matrix, without_rules, without_text]),
            np.concatenate([target, target[has_match], target[has_match]]),
            np.append(1 - 2 * _DROPOUT * has_match, np.full(2 * has_match.sum(), _DROPOUT)),
            means,
            deviations,
        )
        # Maximum pooling requires a positive slope.
        return max(coefficients[0], 0.01), coefficients[1:], bias

    def _cross_validate(self, by_passage: bool, instances: Instances, fit_fold: Callable[[int], TextFit]) -> _LabelFit:
        fits, logits = [], np.zeros(len(instances.note))
        for fold, (_, test_rows) in enumerate(self._trainer.folds):
            fits.append(fit_fold(fold))
            rows = np.flatnonzero(np.isin(instances.note, test_rows))
            logits[rows] = self._matrices.compute_logits(instances[rows], fits[-1])
        pooled = pool_maximum(instances.note, logits, len(self._gold)).clip(_EMPTY_NOTE_LOGIT)
        return _LabelFit(by_passage, fits, logits, pooled)

    def _compute_log_loss(self, fit: _LabelFit) -> float:
        logits, target = fit.text_logits[self._is_calibration_row], self._gold[self._is_calibration_row] == 1
        (slope,), bias = fit_with_prior(logits[:, None], target, np.ones(len(target)), [1.0], [3.0])
        return float(np.logaddexp(0, np.where(target, -1, 1) * (max(slope, 0) * logits + bias)).sum())

    def _fit_notes(self, notes: Instances, fold: int) -> TextFit:
        return self._fit_rows(notes, self._gold == 1, ~np.isnan(self._gold), fold)

    def _fit_rows(self, instances: Instances, is_positive: BoolArray, mask: BoolArray, fold: int) -> TextFit:
        mask = mask & np.isin(instances.note, self._trainer.folds[fold][0])
        rows, _ = sample_stratified_rows([mask & is_positive, mask & ~is_positive], _MAX_ROWS_PER_CLASS)
        is_recurring = self._trainer.recurring_masks[fold]
        return self._matrices.fit_instances(instances[rows], is_positive[rows], is_recurring, self._definition)

    def _mine_passages(self, fit: TextFit, fold: int) -> TextFit:
        """Multiple-instance learning with hard negative mining, starting from the note-level `fit`.

        The positives are the quotes, or else a positive note's rule match or best passage.
        """
        passages, target = self._matrices.passages, self._target
        is_negative = np.zeros(len(passages.note), bool)
        is_negative[sample_stratified_rows([target.negative], _RANDOM_NEGATIVE_COUNT)[0]] = True
        for _ in range(2 if target.unquoted.any() else 1):
            logits, is_positive = self._matrices.compute_logits(passages, fit), target.quoted.copy()
            ranking = np.where(self._is_match, np.inf, logits)
            is_positive[select_top_rows(passages.note, ranking, target.unquoted, 1)] = True
            is_negative[select_top_rows(passages.note, logits, target.negative, _HARD_NEGATIVES_PER_NOTE)] = True
            fit = self._fit_rows(passages, is_positive, is_positive | is_negative, fold)
        return fit
