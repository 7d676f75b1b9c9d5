"""A third-party package that adds a task, a model and a training method, using only public names."""

import json
import re

import notesift


class RegexModel:
    def __init__(self, name, patterns):
        self.name, self.task, self.patterns = name, TASK, patterns

    def predict(self, batch):
        return [self.predict_note(text) for text in batch.texts]

    def predict_note(self, text):
        matches = {label: match for label, pattern in self.patterns.items() if (match := re.search(pattern, text))}
        evidence = {label: [notesift.Evidence(*match.span(), "regex")] for label, match in matches.items()}
        return notesift.Prediction(dict.fromkeys(matches, 1.0), evidence)


class ExclusiveWordEstimator(notesift.Estimator):
    """Predicts a label if the note has a word that occurs only in that label's positive training notes."""

    def fit(self, texts, annotations):
        words = {}
        for label in self.task.labels:
            targets = annotations.get_gold(label)
            positive, negative = (set(" ".join(texts[targets == value]).split()) for value in (1, 0))
            words[label] = sorted(word for word in positive - negative if word.isalpha())
        return {"words.json": json.dumps(words).encode()}

    def load(self, files):
        self.words = json.loads(files["words.json"])

    def predict(self, texts):
        return [
            notesift.Prediction({label: 1.0 for label, words in self.words.items() if set(words) & set(text.split())})
            for text in texts
        ]


def load_rules():
    return RegexModel("smoking", {"CURRENT": "smokes", "FORMER": "quit"})


TASK = notesift.TaskSpec("smoking", ["CURRENT", "FORMER"], derived={"EVER": ["CURRENT", "FORMER"]}, rules=load_rules)
TOBACCO_MODEL = RegexModel("tobacco", {"CURRENT": "smokes"})
