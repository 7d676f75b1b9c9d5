"""The one function from scores to labels."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from sys import float_info

DEFAULT_THRESHOLD = 0.5


@dataclass(frozen=True)
class Constraints:
    """Relations between a task's labels that hold at any threshold."""

    exclusive: tuple[str, ...] = ()
    """Labels of which only the highest ranked can be positive. The first wins a tie."""
    requires: Mapping[str, str] = field(default_factory=dict)
    """For a label, another label without which it is negative."""
    comparable_scores: bool = True
    """False where each label's scores have their own scale. `exclusive` then ranks by score / threshold."""


@dataclass(frozen=True)
class DecisionPolicy:
    """A model's labels, and how its scores turn into them."""

    thresholds: Mapping[str, float]
    """One for each label that the model scores."""
    derived: Mapping[str, tuple[str, ...]] = field(default_factory=dict)
    """Labels with no score or threshold, positive when any of their sources is."""
    fall_back_to_best: bool = False
    """Give the best-scoring label when none reaches its threshold."""
    constraints: Constraints = field(default_factory=Constraints)

    @property
    def labels(self) -> tuple[str, ...]:
        return (*self.thresholds, *self.derived)

    @cached_property
    def default_threshold(self) -> float:
        """The most frequent threshold. It applies to unlisted labels, since a coder can give any code of its system."""
        return Counter(self.thresholds.values()).most_common(1)[0][0] if self.thresholds else DEFAULT_THRESHOLD

    def add_labels(self, labels: Iterable[str]) -> DecisionPolicy:
        """Return a policy that also lists `labels`, at `default_threshold`."""
        unlisted = sorted(set(labels).difference(self.labels))
        return replace(self, thresholds={**self.thresholds, **dict.fromkeys(unlisted, self.default_threshold)})

    def select_labels(self, scores: Mapping[str, float]) -> list[str]:
        """Return the positive labels. A score of 0 is never positive, whatever the threshold."""
        if not scores:
            return []
        if self.constraints.exclusive:
            scores = self.drop_outranked(scores)
        get_threshold, default = self.thresholds.get, self.default_threshold
        positive = [label for label, score in scores.items() if score > 0 and score >= get_threshold(label, default)]
        positive.sort()
        if not positive and self.fall_back_to_best and (scored := [label for label in scores if scores[label] > 0]):
            positive = [max(sorted(scored), key=scores.__getitem__)]
        for label, required in self.constraints.requires.items():
            if label in positive and required in self.thresholds and required not in positive:
                positive.remove(label)
        if self.derived and positive:
            positive += [label for label, sources in self.derived.items() if not set(sources).isdisjoint(positive)]
        return positive

    def drop_outranked(self, scores: Mapping[str, float]) -> Mapping[str, float]:
        """`scores` with only the highest ranked of the mutually exclusive labels.

        That label need not reach its threshold, so a low threshold never selects an outranked label.
        """
        ranks = {label: scores[label] for label in self.constraints.exclusive if scores.get(label)}
        if len(ranks) < 2:
            return scores
        if not self.constraints.comparable_scores:
            ranks = {label: score / (self.thresholds[label] or float_info.epsilon) for label, score in ranks.items()}
        best_label = max(ranks, key=ranks.__getitem__)
        return {label: score for label, score in scores.items() if label == best_label or label not in ranks}
