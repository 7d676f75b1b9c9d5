"""Reader-facing text: titles of labels and codes, column headings, and the description of a run's method."""

import re
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Protocol

HEADINGS = {
    "auc": "AUC",
    "brier": "Brier score",
    "df": "degrees of freedom",
    "f1": "F1",
    "fn": "false neg.",
    "fp": "false pos.",
    "kappa": "Cohen's kappa",
    "ks": "KS distance",
    "ks_p": "KS p-value",
    "left_out": "excluded",
    "note_id": "note",
    "npv": "NPV",
    "p": "p-value",
    "p_adjusted": "adjusted p-value",
    "p_value": "p-value",
    "q": "FDR-adjusted p-value",
    "tn": "true neg.",
    "tp": "true pos.",
}
"""The headings of columns that have one meaning in every table."""
_SNAKE_CASE = re.compile(r"[a-z][a-z0-9]*(_[a-z0-9]+)+")

type Sentence = str | Callable[[Any], str]
"""A template with `{}` for a setting's value, or a function of that value."""


class TitleSource(Protocol):
    """A `TaskSpec` or a `CodeSystem`."""

    def get_title(self, label: str, /) -> str | None: ...


def collect_titles(labels: Iterable[str], sources: Sequence[TitleSource]) -> dict[str, str]:
    """Return each label's title in the first of `sources` that has one."""
    titles = {label: next(filter(None, (source.get_title(label) for source in sources)), "") for label in labels}
    return {label: title for label, title in titles.items() if title}


def format_label(label: str, titles: Mapping[str, str], max_length: int | None = None) -> str:
    """Example: `CAR: Care preferences`. A title that only repeats the label is omitted."""
    title = titles.get(label, "")
    if not title or title.casefold() == label.replace("_", " ").casefold():
        return label
    return f"{label}: {textwrap.shorten(title, max_length, placeholder='...') if max_length else title}"


def add_titles(table: Any, titles: Mapping[str, str], column: str = "label", max_length: int | None = None) -> Any:
    """Return a copy of the DataFrame `table`, with `format_label` applied to `column`."""
    return table.assign(**{column: table[column].map(lambda label: format_label(label, titles, max_length))})


def format_heading(column: str, headings: Mapping[str, str] | None = None) -> str:
    """Return the entry in `headings` or `HEADINGS`, or else `column` with the underscores of snake case as spaces."""
    default = column.replace("_", " ") if _SNAKE_CASE.fullmatch(column) else column
    return (headings or {}).get(column, HEADINGS.get(column, default))


def describe_filters(where: Iterable[str]) -> str:
    """Describe `--where` conditions in one sentence; empty if there is none."""
    values: dict[tuple[str, bool], list[str]] = {}
    for condition in where:
        column, _, value = condition.partition("=")
        values.setdefault((column.removesuffix("!").strip(), column.endswith("!")), []).append(
            value.removeprefix("=").strip() or "empty"
        )
    clauses = [
        f"{column} is {'not ' * is_negated}{' or '.join(column_values)}"
        for (column, is_negated), column_values in values.items()
    ]
    return f"Only rows where {' and '.join(clauses)} were used." if clauses else ""


def describe_settings(settings: Mapping[str, object], sentences: Mapping[str, Sentence] | None = None) -> list[str]:
    """Return a sentence for each setting in `sentences`, then one that lists the others, so that none is omitted.

    A setting that is None, False or empty has no template sentence, but is passed to a function. An empty template or
    result omits the setting. `where` is described by `describe_filters`.
    """
    sentences = {"where": lambda where: describe_filters(_list_values(where or ())), **(sentences or {})}
    values = {name: ", ".join(_list_values(value)) for name, value in settings.items() if _is_set(value)}
    lines = [
        sentence(settings[name]) if callable(sentence) else sentence.format(values[name])
        for name, sentence in sentences.items()
        if name in (settings if callable(sentence) else values)
    ]
    if others := [f"{name.replace('_', ' ')}: {value}" for name, value in values.items() if name not in sentences]:
        lines.append(f"Other settings: {'; '.join(others)}.")
    return [line for line in lines if line]


def _is_set(value: object) -> bool:
    return value is not None and value is not False and _list_values(value) not in ([], [""])


def _list_values(value: object) -> list[str]:
    if isinstance(value, Mapping):
        return [f"{key}={item}" for key, item in value.items()]
    return ["yes" if item is True else str(item) for item in (value if isinstance(value, list | tuple) else [value])]
