"""The serializable configuration of a job, from which each process loads its own copy."""

import hashlib
from dataclasses import dataclass, field, replace
from pathlib import Path
from threading import Lock
from typing import TYPE_CHECKING

from notesift.llm.options import LLMOptions, get_llm_task, is_llm_spec
from notesift.nlp.options import PipelineOptions
from notesift.serving.jobs import AnnotateJob, Job, LabelJob

if TYPE_CHECKING:
    from notesift.models.base import ModelSpec

UNFINISHED_SUFFIX = ".unfinished"
"""The suffix of a run's checkpoint directory."""

_MAX_CACHED_JOBS = 4
_job_cache: dict[object, tuple[JobConfig, Job]] = {}
_job_cache_lock = Lock()


@dataclass(frozen=True, slots=True)
class JobConfig:
    models: tuple[ModelSpec, ...] = ()
    """If empty, the job finds mentions."""
    options: PipelineOptions = field(default_factory=PipelineOptions)
    icd10: bool = False
    include_text: bool = True
    encoding: str = "utf-8"
    """The encoding of keyword files among `models`."""
    llm: LLMOptions = field(default_factory=LLMOptions)
    thresholds: tuple[tuple[str, float], ...] = ()
    """The result of `parse_thresholds`."""

    @property
    def uses_llm(self) -> bool:
        return any(map(is_llm_spec, self.models))

    def load_job(self) -> Job:
        from notesift.nlp.pipeline import Pipeline

        job: Job
        if self.models:
            from notesift.training.loading import load_model

            models = [
                load_model(spec, self.options, icd10=self.icd10, encoding=self.encoding, llm=self.llm)
                for spec in self.models
            ]
            if self.thresholds:
                from notesift.training.threshold_overrides import override_thresholds

                models = override_thresholds(models, self.thresholds)
            job = LabelJob(models, Pipeline(self.options), include_text=self.include_text)
        else:
            job = AnnotateJob(Pipeline(self.options), include_text=self.include_text)
        job.warm_up()
        return job

    def load_cached(self) -> Job:
        """As `load_job`, through an LRU cache that a changed file invalidates."""
        statuses = ((file.resolve(), file.stat()) for path in self.list_paths() for file in list_files(path))
        key = (
            replace(self, models=(), llm=self.llm.apply_environment()),
            tuple(map(_build_cache_key, self.models)),
            tuple((file, status.st_size, status.st_mtime_ns) for file, status in statuses),
        )
        # An entry references its config, so that the ids in its key are not reused.
        entry = _job_cache.get(key) or (self, self.load_job())
        with _job_cache_lock:
            _job_cache.pop(key, None)
            _job_cache[key] = entry
            if len(_job_cache) > _MAX_CACHED_JOBS:
                del _job_cache[next(iter(_job_cache))]
        return entry[1]

    def list_paths(self) -> list[Path]:
        """Return the user's files and directories that the job reads."""
        names = [self.options.vocab, *self.options.rules, self.options.ner]
        if self.models:
            from notesift.training.loading import is_built_in

            specs = (get_llm_task(spec) or spec for spec in self.models)
            names += [spec for spec in specs if isinstance(spec, str | Path) and not is_built_in(spec)]
        return [Path(name) for name in names if isinstance(name, str | Path) and name and Path(name).exists()]

    def compute_digests(self) -> dict[str, str]:
        """Return the SHA-256 of each of `list_paths`. That of a directory covers its file names and their digests."""
        return {str(path): _hash_path(path) for path in self.list_paths()}


def _build_cache_key(spec: ModelSpec) -> object:
    if isinstance(spec, str | Path):
        return spec
    return id(spec), id(getattr(spec, "task", None)), str(getattr(spec, "name", None))


def list_files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return sorted(file for file in path.rglob("*") if file.is_file() and file.parent.suffix != UNFINISHED_SUFFIX)


def _hash_path(path: Path) -> str:
    if path.is_dir():
        listing = "".join(f"{_hash_path(file)}  {file.relative_to(path).as_posix()}\n" for file in list_files(path))
        return hashlib.sha256(listing.encode()).hexdigest()
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
