"""Add billable ICD-10-CM equivalents to the predictions of an ICD-9-CM model, rule-based or trained."""

from dataclasses import replace
from functools import cache

from notesift.models.base import Model, Prediction
from notesift.nlp.pipeline import Batch
from notesift.rules.coding.titles import TitleMatcher
from notesift.terminology import icd, icd10
from notesift.terminology.hierarchy import ICD10_HIERARCHY

_CORRECTIONS = {"511.9": "J90", "514": "J81.1", "733.90": "M85.80"}
"""The General Equivalence Mappings of these codes omit the code of the usual condition."""
_titles = TitleMatcher(ICD10_HIERARCHY)


@cache
def find_billable_equivalents(code: str) -> list[icd.Equivalent]:
    """Map an ICD-9-CM code. A target that was subdivided gives its default child, or else every child."""
    if code in _CORRECTIONS:
        return [icd.Equivalent(_CORRECTIONS[code], True, 0, 0)]
    equivalents = []
    for entry in icd.to_icd10(code):
        if icd10.is_billable(entry.code):
            equivalents.append(entry)
        else:
            equivalents += [entry._replace(code=target, approximate=True) for target in _list_successors(entry.code)]
    return list(dict.fromkeys(equivalents))


def _list_successors(code: str) -> list[str]:
    if default := _titles.find_default_code(code):
        return [default]
    has_seventh_character = len(code) > icd10.STEM_LENGTH
    stem = code[: icd10.STEM_LENGTH].rstrip("X") if has_seventh_character else code
    return [
        target
        for entry in ICD10_HIERARCHY.list_descendants(stem)
        for target in entry.list_billable_codes()
        if not has_seventh_character or target[-1] == code[-1]
    ]


class Icd10Mapper:
    """Adds the ICD-10-CM equivalents of a model's positive codes, after their titles."""

    def __init__(self, model: Model) -> None:
        self.name, self.inner = model.name, model
        self.task = replace(model.task, details=tuple(dict.fromkeys(("titles", "icd10", *model.task.details))))

    def predict(self, batch: Batch) -> list[Prediction]:
        predictions = self.inner.predict(batch)
        for prediction in predictions:
            titles = prediction.details["titles"]
            equivalents = {code: [entry._asdict() for entry in find_billable_equivalents(code)] for code in titles}
            prediction.details = {"titles": titles, "icd10": equivalents} | prediction.details
        return predictions
