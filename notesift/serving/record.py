"""The record of a run, which is written as a sidecar file of its output."""

import platform
from dataclasses import asdict, dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Any

from notesift.corpora.notes import NoteOptions, Notes
from notesift.corpora.run_record import RECORD_FORMAT, describe_model, format_digest
from notesift.corpora.schema import ModelInfo, Row
from notesift.serving.job_config import JobConfig
from notesift.serving.jobs import Job, LabelJob, RunStatistics

MAX_REPORTED_FAILURES = 10


@dataclass(frozen=True, slots=True)
class JobMetadata:
    """The models, input file digests and library versions of a loaded job."""

    models: list[ModelInfo]
    files: dict[str, str]
    versions: dict[str, str]
    fingerprints: dict[str, str]
    """The version digest of each user's model."""
    has_unversioned_model: bool = False
    """Whether a user's model has no `version` attribute."""
    llms: dict[str, dict[str, Any]] = field(default_factory=dict)
    """The model name, prompt and schema of each LLM."""
    titles: dict[str, dict[str, str]] = field(default_factory=dict)
    """The label titles of each model."""
    code_systems: dict[str, str] = field(default_factory=dict)
    """The name of each coder's code system."""

    @classmethod
    def from_job(cls, config: JobConfig, job: Job) -> JobMetadata:
        versions = {"python": platform.python_version()} | {name: version(name) for name in ("notesift", "spacy")}
        if not isinstance(job, LabelJob):
            return cls([], config.compute_digests(), versions, {})
        fingerprints = {model.name: model.compute_fingerprint() for model in job.external_models}
        has_unversioned_model = any(model.version is None for model in job.external_models)
        llms = {name: llm.describe_request() for name, llm in job.llms.items()}
        titles = {model.name: dict(model.task.titles) for model in job.models}
        code_systems = {model.name: system.name for model in job.models if (system := model.task.code_system)}
        return cls(
            job.infos,
            config.compute_digests(),
            versions,
            fingerprints,
            has_unversioned_model,
            llms,
            titles,
            code_systems,
        )


@dataclass(frozen=True, slots=True)
class Run:
    """The result of `label_file` or `annotate_file`."""

    input: Path
    output: Path
    metadata: JobMetadata
    options: dict[str, Any]
    counts: dict[str, int]
    """Rows `read`; of those, `filtered`, `withdrawn` and `selected`; of these, `failed`, `empty` and `no_id`."""
    found: dict[str, dict[str, int]]
    """Notes per label for each model; or mentions, in all and per flag."""
    failures: list[Row]
    """The first `MAX_REPORTED_FAILURES` notes that failed."""
    remarks: list[str]
    resumed_notes: int
    """The number of notes that an earlier attempt completed."""
    characters: int
    """The total length of the notes of this attempt, which took `seconds`."""
    seconds: float
    workers: int
    notes_digest: int | None = None
    """The sum of `hash_note` over the selected notes."""
    llm: dict[str, dict[str, Any]] = field(default_factory=dict)
    """For each LLM: its `url`, `model`, `prompt`, `schema` and `part_size`, and its counts under `usage`."""

    def to_record(self) -> dict[str, Any]:
        return {
            "format_version": RECORD_FORMAT,
            "versions": self.metadata.versions,
            "input": self.input,
            "output": self.output,
            "models": {model.name: describe_model(model) for model in self.metadata.models},
            "files": self.metadata.files,
            **({"fingerprints": self.metadata.fingerprints} if self.metadata.fingerprints else {}),
            **({"llm": self.llm} if self.llm else {}),
            "options": self.options,
            "counts": self.counts,
            "notes_digest": None if self.notes_digest is None else format_digest(self.notes_digest),
            "found": self.found,
            "remarks": self.remarks,
            "resumed_notes": self.resumed_notes,
            "workers": self.workers,
            "seconds": round(self.seconds, 2),
        }


def build_frame_record(
    notes: Notes, note_options: NoteOptions, statistics: RunStatistics, failures: list[Row]
) -> dict[str, Any]:
    """The record of an in-memory run. It is JSON-serializable, because `to_parquet` stores `attrs`."""
    return {
        "models": {},
        "options": asdict(note_options) | {"text_column": notes.text_column, "id_column": notes.id_column},
        "counts": {"selected": statistics.notes},
        "notes_digest": format_digest(statistics.notes_digest),
        "failed_ids": [failure["note_id"] for failure in failures],
        **({"llm_usage": statistics.llm_usage} if statistics.llm_usage else {}),
    }


def build_options_record(config: JobConfig, note_options: NoteOptions, **extra_options: Any) -> dict[str, Any]:
    """Return every option that affects the output."""
    return {
        **asdict(note_options),
        **config.options.to_dict(),
        "icd10": config.icd10,
        "threshold": dict(config.thresholds),
        "no_text": not config.include_text,
        **extra_options,
    }


def build_llm_record(config: JobConfig, metadata: JobMetadata, statistics: RunStatistics) -> dict[str, dict[str, Any]]:
    url = config.llm.apply_environment().url
    return {
        name: {"url": url, **request, "usage": statistics.llm_usage.get(name, {})}
        for name, request in metadata.llms.items()
    }


def build_counts_record(reader_counts: dict[str, int], selected_count: int, failed_count: int) -> dict[str, int]:
    counts = reader_counts | {"selected": selected_count, "failed": failed_count}
    return {
        key: counts.get(key, 0) for key in ("read", "filtered", "withdrawn", "selected", "failed", "empty", "no_id")
    }


def sort_label_counts(metadata: JobMetadata, found: dict[str, dict[str, int]]) -> dict[str, dict[str, int]]:
    """Order the counts as the task's labels, or for a large label set by descending count, without zeros."""
    ordered = {
        group: dict(sorted(counts.items(), key=lambda item: (-item[1], item[0]))) for group, counts in found.items()
    }
    for model in metadata.models:
        counts = ordered.setdefault(model.name, {})
        if model.is_wide:
            ordered[model.name] = {label: counts.get(label, 0) for label in model.labels}
    return ordered
