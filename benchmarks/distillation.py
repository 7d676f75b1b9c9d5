"""F1 and speed of a model that is trained on a label run, with noisy gold labels as a stand-in for an LLM.

No LLM is called. The stand-in flips each gold label independently, whereas an LLM's errors are systematic.
Every third note, with its patient's other notes, is held out, and is scored against the gold labels.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import notesift
from notesift.annotations.reader import read_annotations
from notesift.evaluation.splits import compute_note_groups

TIMED_CHARACTERS = 2_000_000


class NoisyGoldModel:
    name = "stand_in"

    def __init__(self, notes, labels, noise, seed):
        self.task, self.version = notesift.TaskSpec(self.name, labels), f"{noise} {seed}"
        rng, self._predictions = np.random.default_rng(seed), {}
        for note in notes:
            positive = [label for label in labels if (label in note.labels) != (rng.random() < noise)]
            evidence = {
                label: [notesift.Evidence(start, end, "gold") for start, end in note.passages.get(label, ())]
                for label in positive
            }
            self._predictions[note.text] = notesift.Prediction(dict.fromkeys(positive, 1.0), evidence)

    def predict(self, batch):
        # The gold offsets index the note as given, so they are dropped where cleaning changed it.
        predictions = (self._predictions[text] for text in batch.notes.source_texts)
        return [
            notesift.Prediction(prediction.scores) if index in batch.notes.edited else prediction
            for index, prediction in enumerate(predictions)
        ]


def build_table(notes, labels):
    return pd.DataFrame(
        {"text": note.text, "patient_id": note.patient}
        | {label: None if label in note.unjudged else int(label in note.labels) for label in labels}
        for note in notes
    )


def measure_speed(model, texts):
    """Return the notes and megabytes for each CPU second."""
    texts = texts * max(1, TIMED_CHARACTERS // sum(map(len, texts)))
    notesift.label(texts[:100], model)
    start = time.process_time()
    notesift.label(texts, model)
    seconds = time.process_time() - start
    return {"notes/s": len(texts) / seconds, "MB/s": sum(map(len, texts)) / seconds / 1e6}


def measure_f1(model, table):
    f1 = notesift.evaluate(table, model).metrics.set_index("label").f1
    return {"micro F1": 100 * f1["micro"], "macro F1": 100 * f1["macro"]}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations", type=Path)
    parser.add_argument("--task", default="custom", help="a built-in task or a task file, whose rules are features")
    parser.add_argument("--sample", type=int, default=1000)
    parser.add_argument("--noise", type=float, default=0.1)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    annotations = read_annotations(arguments.annotations)
    labels, groups = annotations.labels, compute_note_groups(annotations)
    pool, held_out = (annotations.select_rows(np.flatnonzero((groups % 3 == 2) == flag)) for flag in (False, True))
    test_table = build_table(held_out.notes, labels)
    stand_in = NoisyGoldModel(annotations.notes, labels, arguments.noise, arguments.seed)
    rows = [{"model": f"stand-in, {arguments.noise:.0%} noise", **measure_f1(stand_in, test_table)}]
    with tempfile.TemporaryDirectory() as directory:
        notes_path = Path(directory, "notes.parquet")
        build_table(pool.notes, ()).to_parquet(notes_path)
        for name, labeller in (("stand-in", stand_in), ("gold", NoisyGoldModel(pool.notes, labels, 0, 0))):
            run_path, model_path = Path(directory, f"{name}.jsonl"), Path(directory, name)
            notesift.label_file(notes_path, run_path, labeller, sample=arguments.sample, seed=arguments.seed)
            result = notesift.train(arguments.task, run_path, model_path)
            metrics = measure_f1(model_path, test_table) | measure_speed(model_path, held_out.texts)
            rows.append({"model": f"linear on {result.notes:,} {name} notes", **metrics})
    print(f"{arguments.annotations.name}: {len(held_out):,} held-out notes. The stand-in is not an LLM.")
    print(pd.DataFrame(rows).round(2).to_string(index=False, na_rep=""))


if __name__ == "__main__":
    main()
