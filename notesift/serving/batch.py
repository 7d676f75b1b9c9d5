"""File-to-file runs on one machine: streaming, parallel and resumable."""

import gc
import hashlib
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from itertools import batched, islice
from pathlib import Path
from typing import TYPE_CHECKING

from notesift.corpora.columnar import get_columns
from notesift.corpora.notes import Note, NoteOptions, open_notes
from notesift.corpora.omop import NoteNlpWriter, build_note_nlp_rows, require_integer_ids
from notesift.corpora.output import check_output, move_staged_file, write_file_atomically, write_json
from notesift.corpora.rows import list_input_files, open_rows
from notesift.corpora.run_record import SAMPLE_COLUMNS, get_failures_path, get_record_path
from notesift.corpora.schema import Column, FlatSchema, Row
from notesift.corpora.writers import CsvWriter, Writer, create_writer, get_output_format
from notesift.errors import NotesiftError
from notesift.serving.checkpoint import Checkpoint, ResumeError, get_replies_directory, open_checkpoint
from notesift.serving.job_config import JobConfig
from notesift.serving.jobs import RunStatistics, iter_chunks, run_chunk
from notesift.serving.pool import InlinePool, ProcessPool, compute_pool_size, create_pool
from notesift.serving.record import (
    MAX_REPORTED_FAILURES,
    JobMetadata,
    Run,
    build_counts_record,
    build_llm_record,
    build_options_record,
    sort_label_counts,
)

if TYPE_CHECKING:
    from notesift.corpora.omop_vocabulary import OmopVocabulary

ProgressCallback = Callable[[int, float | None], None]
"""Receives the number of completed notes, and the completed fraction of the input if it is known."""

FAILURE_WRITER = CsvWriter(FlatSchema([Column("note_id"), Column("error")]))
_LLM_CHUNK_SIZE = 128  # progress is reported after each chunk, and an LLM can take seconds for a note


@dataclass(frozen=True, slots=True)
class RunOptions:
    workers: int | None = 1
    """None means one for each usable core."""
    overwrite: bool = False
    restart: bool = False
    """Discard an unfinished run instead of resuming it."""
    on_progress: ProgressCallback | None = None
    sample: int | None = None
    """Label only this many notes, which are drawn with `seed`."""
    seed: int = 0


class _Worker:
    """Encodes chunks of notes in the output format, so that the parent process only appends bytes."""

    def __init__(self, config: JobConfig, suffix: str, kept_columns: Sequence[str], omop: bool) -> None:
        self.config, self.job, self.omop = config, config.load_cached(), omop
        system = f"notesift {version('notesift')}"
        self.writer = (
            NoteNlpWriter(suffix, system) if omop else create_writer(suffix, self.job.build_schema(kept_columns))
        )

    def describe_job(self, _: None) -> tuple[JobMetadata, Writer]:
        return JobMetadata.from_job(self.config, self.job), self.writer

    def encode_chunk(self, notes: Sequence[Note]) -> tuple[bytes, bytes, RunStatistics]:
        was_gc_enabled = gc.isenabled()
        gc.disable()  # rows have no reference cycles, and the collector would rescan them as they accumulate
        try:
            return self._encode_notes(notes)
        finally:
            if was_gc_enabled:
                gc.enable()

    def _encode_notes(self, notes: Sequence[Note]) -> tuple[bytes, bytes, RunStatistics]:
        rows, source_notes, failures, statistics = run_chunk(self.job, notes, self.writer.schema.kept)
        if self.omop:
            rows = build_note_nlp_rows(get_columns(self.job.build_schema(), rows), source_notes)
        return self.writer.encode_rows(rows), FAILURE_WRITER.encode_rows(failures), statistics


def run_file(
    source: Path,
    output: Path,
    config: JobConfig,
    note_options: NoteOptions,
    run_options: RunOptions,
    *,
    omop: bool = False,
    omop_vocabulary: OmopVocabulary | None = None,
) -> Run:
    start_time, suffix = time.monotonic(), get_output_format(output)
    if omop and note_options.keep:
        raise NotesiftError("NOTE_NLP has fixed columns, so --omop cannot be combined with --keep.")
    check_outputs(source, output, config, overwrite=run_options.overwrite)
    if omop_vocabulary:
        check_output(output, overwrite=run_options.overwrite, inputs=omop_vocabulary.directory.iterdir())
    if config.uses_llm:
        config = replace(config, llm=replace(config.llm, cache=config.llm.cache or get_replies_directory(output)))
    sample, sample_options = None, {}
    if run_options.sample is not None:
        from notesift.serving.sample import draw_sample

        sample = draw_sample(source, config, note_options, run_options.sample, run_options.seed, run_options.workers)
        sample_options = {"sample": run_options.sample, "seed": run_options.seed}
    with open_notes(source, note_options) as notes:
        notes.check_no_text_is_kept(config.include_text)
        selected_notes = sample.select_notes(notes) if sample else require_integer_ids(notes) if omop else notes
        if config.uses_llm:  # several processes would multiply its concurrency limit
            pool_size, chunks = 1, _split_chunks(iter_chunks(selected_notes), _LLM_CHUNK_SIZE)
        else:
            pool_size, chunks = compute_pool_size(iter_chunks(selected_notes), run_options.workers)
        kept_columns = [*notes.kept_columns, *(SAMPLE_COLUMNS if sample else ())]
        with create_pool(partial(_Worker, config, suffix, kept_columns, omop), pool_size) as pool:
            [(metadata, writer)] = pool.map_items(_Worker.describe_job, [None])
            hash_output = partial(_hash_chunk_output, pool)
            options = build_options_record(config, note_options, omop=omop, **sample_options)
            identity = {
                "notesift or spaCy version": metadata.versions,
                # The checkpoint's digest verifies the decoded notes, so the rest of the input may be corrected.
                "list of kept columns": notes.kept_columns,
                "options": options | {"encoding": None},
                "models, rules or vocabulary": [metadata.models, list(metadata.files.values())],
                "model's code or state": metadata.fingerprints or None,
                "LLM or prompt": metadata.llms or None,
                "encoding": config.encoding if metadata.files else None,
            }
            with open_checkpoint(output, identity, restart=run_options.restart) as checkpoint:
                statistics = checkpoint.progress.statistics
                resumed_notes, resumed_characters = statistics.notes, statistics.characters
                if not checkpoint.progress.chunk_count:
                    checkpoint.write_chunk(writer.encode_header(), FAILURE_WRITER.encode_header())
                digests: deque[str] = deque()
                input_errors: list[NotesiftError] = []
                pending_chunks = _defer_error(
                    _iter_pending_chunks(chunks, checkpoint, output, digests, hash_output), input_errors
                )
                for rows, failures, chunk_statistics in pool.map_items(_Worker.encode_chunk, pending_chunks):
                    checkpoint.write_chunk(rows, failures)
                    if metadata.has_unversioned_model:
                        checkpoint.progress.last_output_digest = hashlib.sha256(rows).hexdigest()
                    checkpoint.record_chunk(digests.popleft(), chunk_statistics)
                    if run_options.on_progress:
                        fraction = statistics.notes / len(sample.cells) if sample else notes.source.progress()
                        run_options.on_progress(statistics.notes, fraction)
                checkpoint.close()
                if input_errors:
                    raise input_errors[0]
                notes.selection.check_matches()
                run = Run(
                    input=source,
                    output=output,
                    metadata=metadata,
                    options=options | {"text_column": notes.text_column, "id_column": notes.id_column},
                    counts=build_counts_record(dict(notes.counts), statistics.notes, statistics.failed),
                    found=sort_label_counts(metadata, statistics.found),
                    failures=_read_first_failures(checkpoint.failures_path),
                    remarks=[*notes.get_warnings(), *([sample.description] if sample else [])],
                    resumed_notes=resumed_notes,
                    characters=statistics.characters - resumed_characters,
                    seconds=time.monotonic() - start_time,
                    workers=pool_size,
                    notes_digest=statistics.notes_digest,
                    llm=build_llm_record(config, metadata, statistics),
                )
                if omop_vocabulary and isinstance(writer, NoteNlpWriter):
                    run.remarks.append(writer.map_concepts(checkpoint.rows_path, omop_vocabulary))
                    run.options["omop_vocabulary"] = str(omop_vocabulary.directory)
                finished_path = writer.finish_file(checkpoint.rows_path)
                check_output(output, overwrite=run_options.overwrite)
                write_sidecar_files(run, checkpoint.failures_path.read_bytes())
                move_staged_file(finished_path, output)
    return run


def check_outputs(
    source: Path, output: Path, config: JobConfig, *, overwrite: bool, is_directory: bool = False
) -> None:
    inputs = [source, *list_input_files(source), *config.list_paths()]
    check_output(output, overwrite=overwrite, inputs=inputs, is_directory=is_directory)
    for sidecar_path in (get_record_path(output), get_failures_path(output)):
        check_output(sidecar_path, overwrite=True, inputs=inputs)


def write_sidecar_files(run: Run, failures: bytes) -> None:
    """Write the record and the list of failures, or remove an earlier run's list."""
    write_json(run.to_record(), get_record_path(run.output))
    if run.counts["failed"]:
        with write_file_atomically(get_failures_path(run.output)) as temporary_path:
            temporary_path.write_bytes(failures)
    else:
        get_failures_path(run.output).unlink(missing_ok=True)


def _split_chunks(chunks: Iterable[list[Note]], size: int) -> Iterator[list[Note]]:
    return (list(part) for chunk in chunks for part in batched(chunk, size, strict=False))


def _iter_pending_chunks(
    chunks: Iterable[list[Note]],
    checkpoint: Checkpoint,
    output: Path,
    digests: deque[str],
    hash_output: Callable[[list[Note]], str],
) -> Iterator[list[Note]]:
    """Verify and skip the completed chunks; yield the others, and append their cumulative digests to `digests`."""
    completed_count, expected_digest, digest, chunk_number = (
        checkpoint.progress.chunk_count,
        checkpoint.progress.digest,
        hashlib.sha256(),
        0,
    )
    for chunk_number, chunk in enumerate(chunks, 1):
        cells = [cell for note in chunk for cell in (note.note_id, note.text, note.error, *note.kept)]
        digest.update("\0".join(cells).encode(errors="surrogatepass"))
        if chunk_number > completed_count:
            digests.append(digest.hexdigest())
            yield chunk
        elif chunk_number == completed_count:
            if digest.hexdigest() != expected_digest:
                raise ResumeError(output, "input")
            # A fingerprint does not cover the files that a model reads, so its predictions are compared too.
            if checkpoint.progress.last_output_digest and checkpoint.progress.last_output_digest != hash_output(chunk):
                raise ResumeError(output, "model's output")
    if chunk_number < completed_count:
        raise ResumeError(output, "input")


def _hash_chunk_output(pool: InlinePool[_Worker] | ProcessPool[_Worker], chunk: list[Note]) -> str:
    [(rows, _, _)] = pool.map_items(_Worker.encode_chunk, [chunk])
    return hashlib.sha256(rows).hexdigest()


def _defer_error(chunks: Iterable[list[Note]], errors: list[NotesiftError]) -> Iterator[list[Note]]:
    """Stop at an input error and append it to `errors`, so that the chunks already submitted are still saved."""
    try:
        yield from chunks
    except NotesiftError as error:
        errors.append(error)


def _read_first_failures(path: Path) -> list[Row]:
    with open_rows(path, expect=("note_id", "error")) as rows:
        return [dict(zip(rows.columns, row, strict=True)) for row in islice(rows, MAX_REPORTED_FAILURES)]
