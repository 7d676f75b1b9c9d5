"""The columns of one model's results in a flat table of labels."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from notesift.corpora.cells import NO, YES, split_evidence, split_scores
from notesift.corpora.schema import DETAIL_SUFFIX, Row

_FLAGS = dict.fromkeys(YES, True) | dict.fromkeys(NO, False)
EMPTY_CELLS = ("", "NA", "NULL", "\\N")  # as R and databases write an empty cell back


@dataclass(frozen=True, slots=True)
class ModelColumns:
    """The column indices of one model's results in a flat table."""

    flags: dict[str, int]
    scores: dict[str, int]
    lists: tuple[int, int] | None
    details: dict[str, int]
    evidence: int

    @classmethod
    def from_indices(
        cls, indices: dict[str, int], recorded_labels: Sequence[str], sample: Sequence[Sequence[str]]
    ) -> ModelColumns | None:
        """Build from column indices, keyed by column name without the model prefix. None if there are no scores.

        A derived label has no score column, like a detail. `recorded_labels` tells them apart; without those, the
        column order does if it is unchanged, and otherwise the cells of the `sample` rows.
        """
        by_key = {name.lower(): index for name, index in indices.items()}
        evidence = by_key["evidence"]
        if "evidence" not in indices:  # the header's case was changed
            indices = by_key
        indices = {name: index for name, index in indices.items() if index != evidence}
        if "labels" in indices and "scores" in indices:
            lists = (indices.pop("labels"), indices.pop("scores"))
            return cls({}, {}, lists, indices, evidence)
        scores = {name: indices[f"{name}_score"] for name in indices if f"{name}_score" in indices}
        if not scores:
            return None
        first_score = min(scores.values())
        is_ordered = max(map(indices.__getitem__, scores)) < first_score and max(indices.values()) < evidence
        passages = (passage for cells in sample for passage in _parse_items(cells[evidence], split_evidence))
        labels = recorded_labels or list(dict.fromkeys(passage["label"] for passage in passages))
        spellings = {label.lower(): label for label in labels} | {label: label for label in labels}

        def is_flag(name: str, index: int) -> bool:
            if name in scores or name in spellings:
                return True
            if is_ordered and not recorded_labels:
                return index < first_score and _is_mostly_binary(sample, index, default=True)
            return not recorded_labels and _is_mostly_binary(sample, index, default=False)

        others = {name: index for name, index in indices.items() if index not in scores.values()}
        flags = {spellings.get(name, name): index for name, index in others.items() if is_flag(name, index)}
        flags = {label: flags[label] for label in recorded_labels if label in flags} | flags
        details = {name.removesuffix(DETAIL_SUFFIX): i for name, i in others.items() if i not in flags.values()}
        return cls(flags, {spellings.get(name, name): i for name, i in scores.items()}, None, details, evidence)

    def parse_cells(self, cells: Sequence[str], unescape: Callable[[str], str]) -> tuple[list[str], Row, Row, Row]:
        if self.lists:
            labels = _parse_items(unescape(cells[self.lists[0]]), lambda cell: cell.split(";"))
            scores = {
                item["label"]: item["score"] for item in _parse_items(unescape(cells[self.lists[1]]), split_scores)
            }
        else:
            labels = [label for label, index in self.flags.items() if _FLAGS[cells[index].lower()]]
            scores = {
                label: score for label, index in self.scores.items() if (score := float(cells[index].replace(",", ".")))
            }
        evidence: Row = {label: [] for label in labels}
        for passage in _parse_items(unescape(cells[self.evidence]), split_evidence):
            label = passage.pop("label")
            if label not in self.flags and label.lower() in self.flags:
                label = label.lower()
            evidence.setdefault(label, []).append({k: v for k, v in passage.items() if v is not None})
        details = {
            key: None if cells[index] in EMPTY_CELLS else unescape(cells[index]) for key, index in self.details.items()
        }
        return labels, scores, evidence, details


def _is_mostly_binary(sample: Sequence[Sequence[str]], index: int, *, default: bool) -> bool:
    return 2 * sum(cells[index].lower() in _FLAGS for cells in sample) >= len(sample) if sample else default


def _parse_items(cell: str, split: Callable[[str], list[Any]]) -> list[Any]:
    """Parse a list cell: JSON from Parquet or pandas, or the CSV form that `split` parses."""
    if cell in (*EMPTY_CELLS, "[]"):
        return []
    return json.loads(cell) if cell.startswith(('["', "[{")) else split(cell)
