"""Study output: warning lines, the report page, and the directory of tables with its run record."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path

import pandas as pd

from notesift.corpora.output import check_output, write_directory_atomically, write_json
from notesift.corpora.tables import write_table
from notesift.nlp.options import PipelineOptions
from notesift.reports.page import Page
from notesift.reports.wording import Sentence
from notesift.studies import ASSOCIATION_WARNING

type Table = str | Path | pd.DataFrame

RECORD_FILE = "study.json"
_RECORD_FORMAT = 1


def _describe_pipeline(options: PipelineOptions) -> str:
    defaults = PipelineOptions().to_dict()
    changes = [
        f"{name} = {', '.join(map(str, value)) if isinstance(value, list | tuple) else value}"
        for name, value in options.to_dict().items()
        if value != defaults[name]
    ]
    return f"Pipeline options: {'; '.join(changes)}." if changes else ""


NOTE_METHOD: dict[str, Sentence] = {
    "include_uncertain": lambda is_included: f"Uncertain mentions are {'counted' if is_included else 'not counted'}.",
    "include_descendants": "A term includes the concepts below it in the vocabulary's hierarchy.",
    "pipeline": _describe_pipeline,
}
"""The method sentences for `StudyNoteOptions.to_settings`."""


def format_count_warnings(counts: Mapping[str, int]) -> list[str]:
    """Format each nonzero count as "description: count."."""
    return [f"{description}: {count:,}." for description, count in counts.items() if count]


def create_study_page(title: str, facts: Mapping[str, object], remarks: Iterable[str] = (), subtitle: str = "") -> Page:
    """Create a report page with its header. `remarks` list exclusions and assumptions."""
    page = Page(title, subtitle).add_facts(facts).add_callout(ASSOCIATION_WARNING)
    return page.add_bullets(remarks) if (remarks := list(remarks)) else page


@dataclass(frozen=True, slots=True)
class StudyDirectory:
    """An output directory. Construct it before the analysis, so that an invalid `path` fails early."""

    path: str | Path
    inputs: Iterable[object]
    overwrite: bool = False

    def __post_init__(self) -> None:
        check_output(self.path, overwrite=self.overwrite, inputs=self.inputs, is_directory=True)

    def write_results(
        self,
        page: Page,
        tables: Mapping[str, pd.DataFrame | None],
        settings: Mapping[str, object],
        documents: Mapping[str, object] | None = None,
    ) -> None:
        """Write `report.html`, a CSV for each table that is not None, a JSON file for each document, and the record."""
        with write_directory_atomically(self.path, overwrite=self.overwrite, inputs=self.inputs) as staging_directory:
            page.write_html(staging_directory / "report.html")
            for name, table in tables.items():
                if table is not None:
                    write_table(table, staging_directory / f"{name}.csv")
            for name, document in (documents or {}).items():
                write_json(document, staging_directory / f"{name}.json")
            file_names = sorted(file.name for file in staging_directory.iterdir())
            record = {
                "format_version": _RECORD_FORMAT,
                "study": page.title,
                "versions": {name: version(name) for name in ("notesift", "scikit-learn", "scipy", "statsmodels")},
                "inputs": self._list_input_paths(),
                "settings": settings,
                "files": file_names,
            }
            write_json(record, staging_directory / RECORD_FILE)

    def _list_input_paths(self) -> list[Path]:
        return [Path(item) for item in self.inputs if isinstance(item, str | Path)]
