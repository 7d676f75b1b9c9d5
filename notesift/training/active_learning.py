"""Rank unlabelled notes by how much their answers would improve a model."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from notesift.annotations.dataset import Annotations, build_label_matrix
from notesift.corpora.batching import iter_batches
from notesift.models.base import Model
from notesift.models.task import TaskSpec
from notesift.nlp.pipeline import Pipeline
from notesift.training.estimator import CUSTOM_TASK, TrainingConfig
from notesift.training.fitting import train_model
from notesift.training.passages import FloatArray


def rank_unlabelled(
    answers: Annotations, texts: Sequence[str], task: TaskSpec | None = None, pipeline: Pipeline | None = None
) -> list[int]:
    """Retrain `linear` on `answers`, and return the indices of `texts`, most informative first.

    This is uncertainty sampling: each label in turn takes the note whose probability is nearest to 0.5. A label
    without both answers takes the best matches of the task's rules, and then notes at random.

    The answers to these notes are a biased sample: mark them as `training_only`.
    """
    task, pipeline = task or TaskSpec(CUSTOM_TASK), pipeline or Pipeline()
    if not texts:
        return []
    labels = [label for label in answers.labels or task.labels if label not in task.derived]
    trainable = [label for label in labels if {0, 1} <= set(answers.get_gold(label).tolist())]
    priorities = []
    # Cross-validation requires two groups, and the ranking needs no separation of patients.
    if trainable and len({note.text.casefold() for note in answers.notes}) > 1:
        notes = [replace(note, patient=None, admission=None) for note in answers.notes]
        answers = replace(answers, notes=notes, labels=tuple(trainable))
        result = train_model(TrainingConfig(task), answers, pipeline, min_class_count=1)
        scores = _compute_scores(result.build_model("active"), pipeline, texts, trainable)
        priorities += list(-abs(scores - 0.5))
    if task.rules and (untrained := [label for label in labels if label not in trainable]):
        rule_scores = _compute_scores(task.rules(), pipeline, texts, untrained)
        priorities += [scores for scores in rule_scores if scores.any()]
    order = np.random.default_rng(len(answers)).permutation(len(texts))  # Breaks ties.
    rankings = [order[np.argsort(-values[order], kind="stable")] for values in priorities]
    if not rankings or (len(priorities) < len(labels) and not task.code_system):
        rankings.append(order)
    return list(dict.fromkeys(np.column_stack(rankings).ravel().tolist()))


def _compute_scores(model: Model, pipeline: Pipeline, texts: Sequence[str], labels: Sequence[str]) -> FloatArray:
    """Return shape (labels, texts)."""
    batches = map(pipeline.parse_texts, iter_batches(texts))
    scores = [prediction.scores for batch in batches for prediction in model.predict(batch)]
    return np.asarray(build_label_matrix(scores, labels).toarray().T)
