"""Count the labels that active learning needs to match a random sample, on a task made rare.

Usage: python benchmarks/active_learning.py ANNOTATIONS LABEL

A third of the notes are the test set, weighted to the prevalence. The rest, with positives dropped to reach it, are the
pool. Both strategies start with no labels, and the annotations stand in for the reviewer.
"""

import argparse
from dataclasses import replace

import numpy as np

from notesift.annotations.dataset import Annotations
from notesift.annotations.reader import read_annotations
from notesift.metrics import sweep
from notesift.nlp.pipeline import Batch, Pipeline
from notesift.training.active_learning import rank_unlabelled
from notesift.training.estimator import CUSTOM_TASK, TrainingConfig
from notesift.training.fitting import train_model

PREVALENCE = 0.05
RANDOM_LABEL_COUNT, ROUND_SIZE = 300, 25


def compute_test_f1(answers: Annotations, test: Annotations, test_batch: Batch) -> float:
    (label,) = answers.labels
    if not answers.get_gold(label).any():
        return 0.0
    model = train_model(TrainingConfig(CUSTOM_TASK), answers, test_batch.pipeline, 1).build_model("benchmark")
    scores, gold = [prediction.scores.get(label, 0) for prediction in model.predict(test_batch)], test.get_gold(label)
    weights = np.where(gold == 1, PREVALENCE / gold.mean(), (1 - PREVALENCE) / (1 - gold.mean()))
    return 100 * float(sweep(gold, scores, weights).at([model.task.thresholds[label]]).f1[0])


def run_trial(annotations: Annotations, pipeline: Pipeline, seed: int) -> list[float]:
    """Return the F1 of the random sample, followed by that of each round of active learning."""
    generator = np.random.default_rng(seed)
    test_rows, rows = np.split(generator.permutation(len(annotations)), [len(annotations) // 3])
    is_positive = annotations.get_gold(annotations.labels[0])[rows] == 1
    positive_count = round((~is_positive).sum() * PREVALENCE / (1 - PREVALENCE))
    pool = generator.permutation(np.append(rows[is_positive][:positive_count], rows[~is_positive])).tolist()
    test = annotations.select_rows(test_rows)
    test_batch = pipeline.parse_texts(test.texts)
    results = [compute_test_f1(annotations.select_rows(pool[:RANDOM_LABEL_COUNT]), test, test_batch)]
    answered: list[int] = []
    while len(answered) < RANDOM_LABEL_COUNT:
        ranking = rank_unlabelled(
            annotations.select_rows(answered), annotations.select_rows(pool).texts, None, pipeline
        )
        answered += [pool[index] for index in ranking[:ROUND_SIZE]]
        pool = [pool[index] for index in ranking[ROUND_SIZE:]]
        results.append(compute_test_f1(annotations.select_rows(answered), test, test_batch))
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations")
    parser.add_argument("label")
    parser.add_argument("--trials", type=int, default=5)
    arguments = parser.parse_args()
    annotations, pipeline = replace(read_annotations(arguments.annotations), labels=(arguments.label,)), Pipeline()
    random_f1, *active_f1 = np.mean([run_trial(annotations, pipeline, seed) for seed in range(arguments.trials)], 0)
    curve = {ROUND_SIZE * number: f1 for number, f1 in enumerate(active_f1, 1)}
    print(f"Mean F1 with {RANDOM_LABEL_COUNT} random labels: {random_f1:.1f}")
    print("With active learning:", ", ".join(f"{count}: {f1:.1f}" for count, f1 in curve.items()))
    matched = next((count for count, f1 in curve.items() if f1 >= random_f1), f"more than {RANDOM_LABEL_COUNT}")
    print(f"Labels needed to match: {matched}")


if __name__ == "__main__":
    main()
