"""Labelling and annotation on Spark, with the same job code and output rows as on a single machine."""

import hashlib
import pickle
import sys
import tempfile
import zipfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import pyarrow as pa
from pyspark import AccumulatorParam, SparkFiles, TaskContext
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.pandas.types import from_arrow_schema

from notesift.corpora.arrow import build_arrow_schema, build_record_batch
from notesift.corpora.columns import normalize_column_name, require_column
from notesift.corpora.formats.parquet import format_arrow_column
from notesift.corpora.notes import NoteOptions, Notes
from notesift.corpora.pieces import LINE_COLUMNS
from notesift.corpora.rows import wrap_rows_in_memory
from notesift.corpora.schema import Row
from notesift.errors import NotesiftError
from notesift.models.external import is_installed, list_python_files
from notesift.serving.job_config import JobConfig, list_files
from notesift.serving.jobs import Job, LabelJob, RunStatistics, iter_chunks, run_chunk
from notesift.serving.pool import serialize_object
from notesift.serving.record import JobMetadata

_distributed_archives: set[tuple[str, str]] = set()


@dataclass(slots=True)
class PartitionResult:
    """The counts and failures of one partition."""

    counts: Counter[str] = field(default_factory=Counter)
    statistics: RunStatistics = field(default_factory=RunStatistics)
    failures: list[Row] = field(default_factory=list)
    unmatched_filters: list[str] = field(default_factory=list)


class _PartitionAccumulator(AccumulatorParam[dict[int, PartitionResult]]):
    """Keyed by partition index, so that a retried task counts once."""

    def zero(self, value: dict[int, PartitionResult]) -> dict[int, PartitionResult]:
        return {}

    def addInPlace(
        self, value1: dict[int, PartitionResult], value2: dict[int, PartitionResult]
    ) -> dict[int, PartitionResult]:
        value1.update(value2)
        return value1


class SparkRun:
    """`result` is the lazy DataFrame of output rows. With `raise_on_failure`, a failed note fails its task."""

    def __init__(
        self,
        frame: DataFrame,
        config: JobConfig,
        note_options: NoteOptions,
        source: object = "The table",
        *,
        raise_on_failure: bool = False,
    ) -> None:
        if config.uses_llm:
            raise NotesiftError("An LLM cannot run on Spark. Label a --sample with it, and train a model on that run.")
        # Spark has no row numbers to use as default ids.
        require_column(frame.columns, *note_options.text_names, source=source, option="--text-column")
        require_column(frame.columns, *note_options.id_names, source=source, option="--id-column")
        self.notes = Notes(wrap_rows_in_memory(frame.columns, ()), note_options)
        self.notes.check_no_text_is_kept(config.include_text)
        job = config.load_cached()
        self.metadata = JobMetadata.from_job(config, job)
        self._partitions = partitions = frame.sparkSession.sparkContext.accumulator({}, _PartitionAccumulator())
        schema = job.build_schema(self.notes.kept_columns)
        bundle = _distribute_job(frame.sparkSession, config, job, self.metadata)
        selected_keys = set(map(normalize_column_name, note_options.names))
        columns = [name for name in frame.columns if normalize_column_name(name) in selected_keys]

        def run_partition(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            job = _load_executor_job(bundle)
            cells = (
                list(row) for batch in batches for row in zip(*map(format_arrow_column, batch.columns), strict=True)
            )
            notes = Notes(wrap_rows_in_memory(columns, cells), note_options)
            partition = PartitionResult(notes.counts)
            for chunk in iter_chunks(notes):
                results = run_chunk(job, chunk, schema.kept)
                if raise_on_failure and results.failures:
                    raise NotesiftError("Note {note_id} failed. {error}".format_map(results.failures[0]))
                partition.statistics.add_counts(results.statistics)
                partition.failures += results.failures
                yield build_record_batch(schema, results.rows)
            partition.unmatched_filters = notes.selection.describe_unmatched_values(list_values=False)
            task = TaskContext.get()
            partitions.add({task.partitionId() if task else 0: partition})

        # Select by index: Spark parses a dot in a column name, which R writes, as a struct field access.
        renamed = frame.toDF(*(f"c{index}" for index in range(len(frame.columns))))
        selected = renamed.select(*(f"c{index}" for index, name in enumerate(frame.columns) if name in columns))
        if self.notes.rows.find_column_index(*LINE_COLUMNS) is not None:  # a note's pieces must share a partition
            id_column = f"c{self.notes.rows.find_column_index(*note_options.id_names)}"
            selected = selected.repartition(id_column).sortWithinPartitions(id_column)
        self.result = selected.mapInArrow(run_partition, from_arrow_schema(build_arrow_schema(schema)))

    def aggregate_partitions(self) -> PartitionResult:
        """Return the sum over the partitions, once `result` has been computed."""
        partitions = [partition for _, partition in sorted(self._partitions.value.items())]
        total = PartitionResult(unmatched_filters=self.notes.selection.describe_unmatched_values())
        for partition in partitions:
            total.counts += partition.counts
            total.statistics.add_counts(partition.statistics)
            total.failures += partition.failures
            total.unmatched_filters = [
                message for message in total.unmatched_filters if message in partition.unmatched_filters
            ]
        return total


@dataclass(frozen=True, slots=True)
class _ExecutorBundle:
    serialized_config: bytes
    """Unpickled only once the modules in `archive` are importable."""
    archive: str | None
    """Holds each of `paths` under its index, and local modules under `modules`. The name is a content hash."""
    paths: tuple[Path, ...]


def _distribute_job(spark: SparkSession, config: JobConfig, job: Job, metadata: JobMetadata) -> _ExecutorBundle:
    """Have Spark send the user's models, local modules, rules and vocabulary to each executor, once."""
    paths, serialized_config = tuple(config.list_paths()), serialize_object(config)
    modules = {
        Path("modules", file.relative_to(source.parent)): file
        for model in (job.external_models if isinstance(job, LabelJob) else ())
        for source in model.list_source_paths()
        if not is_installed(source)
        for file in list_python_files(source)
    }
    if not paths and not modules:
        return _ExecutorBundle(serialized_config, None, ())
    contents = repr([[(str(path.resolve()), metadata.files[str(path)]) for path in paths], metadata.fingerprints])
    name = f"notesift-{hashlib.sha256(contents.encode()).hexdigest()[:24]}.zip"
    if (key := (spark.sparkContext.applicationId, name)) not in _distributed_archives:
        archive_path = Path(_get_staging_directory().name, name)
        with zipfile.ZipFile(archive_path, "w", strict_timestamps=False) as archive:
            for index, path in enumerate(paths):
                for file in list_files(path):
                    archive.write(file, Path(str(index), _get_base_name(path), file.relative_to(path)))
            for member_name, file in modules.items():
                archive.write(file, member_name)
        spark.sparkContext.addArchive(str(archive_path))
        _distributed_archives.add(key)
    return _ExecutorBundle(serialized_config, name, paths)


def _get_base_name(path: Path) -> str:
    """A model is named after its file or directory, so the archive preserves that name."""
    return path.resolve().name if path.name in ("", "..") else path.name


@lru_cache(maxsize=1)
def _get_staging_directory() -> tempfile.TemporaryDirectory[str]:
    """Spark reads an archive whenever an executor joins, so the directory stays until Python exits."""
    return tempfile.TemporaryDirectory(prefix="notesift-")


@lru_cache(maxsize=2)
def _load_executor_job(bundle: _ExecutorBundle) -> Job:
    """Spark reuses its Python workers, so this loads once in each."""
    executor_paths: dict[Path, Path] = {}
    if bundle.archive:
        directory = Path(SparkFiles.get(bundle.archive))
        executor_paths = {path: next((directory / str(index)).iterdir()) for index, path in enumerate(bundle.paths)}
        sys.path.insert(0, str(directory / "modules"))

    def map_path(name: Any) -> Any:
        is_distributed = name and isinstance(name, str | Path) and Path(name) in executor_paths
        return type(name)(executor_paths[Path(name)]) if is_distributed else name

    config: JobConfig = pickle.loads(bundle.serialized_config)
    options = replace(
        config.options,
        vocab=map_path(config.options.vocab),
        rules=tuple(map(map_path, config.options.rules)),
        ner=map_path(config.options.ner),
    )
    return replace(config, models=tuple(map(map_path, config.models)), options=options).load_job()
