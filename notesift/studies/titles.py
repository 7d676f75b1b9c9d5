"""Titles for the labels and codes of a study, whose input has only their names."""

from collections.abc import Iterable

import pandas as pd

from notesift.annotations.tasks import get_task_index
from notesift.reports.wording import collect_titles, format_label
from notesift.studies.inputs.code_versions import get_code_title

MAX_TITLE_LENGTH = 60


def find_column_title(name: str) -> str | None:
    """Return the title of a diagnosis column (`dx_428`) or of a registered task's label (`goc_LIM`)."""
    prefix, _, label = name.partition("_")
    if not label:
        return None
    if prefix == "dx":
        return get_code_title(label)
    return next((task.get_title(label) for task in get_task_index().specs if task.name == prefix), None)


def collect_column_titles(names: Iterable[str]) -> dict[str, str]:
    return {name: title for name in dict.fromkeys(names) if (title := find_column_title(name))}


def add_model_titles(table: pd.DataFrame, max_length: int = MAX_TITLE_LENGTH) -> pd.DataFrame:
    """Append titles to `label`, from the task named `model`, or else from the one that has all the model's labels."""
    titles, tasks = {}, get_task_index().specs
    for model, model_labels in table.groupby("model")["label"]:
        labels = model_labels.unique()
        sources = [task for task in tasks if task.name == model] or [
            task for task in tasks if len(labels) > 1 and all(map(task.get_title, labels))
        ]
        titles[model] = collect_titles(labels, sources)
    rows = table[["model", "label"]].itertuples(index=False)
    return table.assign(label=[format_label(label, titles[model], max_length) for model, label in rows])
