"""Label or annotate notes: in memory, or from file to file."""

import math
import os
import re
import sys
import warnings
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypedDict, Unpack, cast, overload

from notesift.corpora.notes import Note, NoteOptions, Notes
from notesift.corpora.run_record import RECORD_ATTRIBUTE
from notesift.corpora.schema import Row
from notesift.errors import NotesiftError
from notesift.llm.options import LLMOptions
from notesift.models.base import ModelSpec
from notesift.nlp.options import PipelineOptions
from notesift.nlp.stages import AnnotatedText
from notesift.serving.job_config import JobConfig
from notesift.serving.jobs import Job, RunStatistics, iter_chunks, run_chunk

if TYPE_CHECKING:
    import pandas as pd
    from spacy.tokens import Doc

    from notesift.serving.batch import ProgressCallback
    from notesift.serving.record import Run

type Models = ModelSpec | Sequence[ModelSpec]

_FILE_NAME = re.compile(
    r"[^\n\0]{1,80}\.(?:[ct]sv|(?:nd)?jsonl?|parquet|xlsx|xml|hl7|txt|html?|rtf|gz|bz2|xz|zst|zip)", re.IGNORECASE
)


class LabelKeywordArguments(TypedDict, total=False):
    """The keyword arguments of the labelling functions. Each is the command-line option of the same name.

    Attributes:
        text_column: The column of note text. By default it is detected from the column names.
        id_column: The column that identifies each note. By default it is detected, or rows are numbered.
        keep: Columns to copy to the output.
        where: Row filters, each `COLUMN=VALUE` or `COLUMN!=VALUE`.
        include_withdrawn: Include notes whose `ISERROR` is 1.
        encoding: The encoding of text files and keyword files. The default is UTF-8.
        no_text: Omit all note text from the output.
        threshold: Replaces the models' thresholds: one value, values by label, or a list such as `[0.3, "CAR=0.2"]`.
        icd10: Add the ICD-10-CM equivalents of ICD-9-CM codes.
        options: The vocabulary, rules and stages of the pipeline.
        llm: The server of an `llm:TASK` model.
    """

    text_column: str | None
    id_column: str | None
    keep: str | Sequence[str]
    where: str | Sequence[str]
    include_withdrawn: bool
    encoding: str
    no_text: bool
    threshold: float | str | Mapping[str, float] | Sequence[float | str] | None
    icd10: bool
    options: PipelineOptions
    llm: LLMOptions


# Without pandas-stubs a DataFrame is `Any` and matches everything, so sequences and iterators are listed before it.
@overload
def label(notes: str | Doc, model: Models, **keyword_arguments: Unpack[LabelKeywordArguments]) -> Row: ...  # type: ignore[overload-overlap]
@overload
def label(
    notes: Sequence[str | Doc] | Iterator[str | Doc], model: Models, **keyword_arguments: Unpack[LabelKeywordArguments]
) -> list[Row]: ...
@overload
def label(
    notes: pd.DataFrame | pd.Series, model: Models, **keyword_arguments: Unpack[LabelKeywordArguments]
) -> pd.DataFrame: ...
@overload
def label(  # type: ignore[overload-cannot-match]
    notes: Iterable[str | Doc], model: Models, **keyword_arguments: Unpack[LabelKeywordArguments]
) -> list[Row]: ...
def label(notes: Any, model: Models, **keyword_arguments: Unpack[LabelKeywordArguments]) -> Any:
    """Label notes in memory.

    Args:
        notes: A string or spaCy `Doc`, an iterable of those, or a pandas DataFrame or Series.
        model: One model or a list: a built-in name, a model's file or directory, an entry point's name,
            `llm:TASK`, `package.module:object`, or a `notesift.Model`.
        **keyword_arguments: See `LabelKeywordArguments`.

    Returns:
        For one note, its row as in JSON Lines output; for an iterable, a list of rows; for a DataFrame or Series, a
        DataFrame with the columns of Parquet output, on the index of `notes`.
    """
    notes = _convert_doc(notes)
    rows = _run_in_memory(notes, *build_label_settings(model, keyword_arguments))
    return rows[0] if isinstance(notes, str) else rows


@overload
def annotate(notes: str | Doc, **keyword_arguments: Unpack[LabelKeywordArguments]) -> list[Row]: ...
@overload
def annotate(
    notes: Sequence[str | Doc] | Iterator[str | Doc], **keyword_arguments: Unpack[LabelKeywordArguments]
) -> list[Row]: ...
@overload
def annotate(notes: pd.DataFrame | pd.Series, **keyword_arguments: Unpack[LabelKeywordArguments]) -> pd.DataFrame: ...
@overload
def annotate(  # type: ignore[overload-cannot-match]
    notes: Iterable[str | Doc], **keyword_arguments: Unpack[LabelKeywordArguments]
) -> list[Row]: ...
def annotate(notes: Any, **keyword_arguments: Unpack[LabelKeywordArguments]) -> Any:
    """Find the concept mentions of notes in memory.

    Args:
        notes: A string or spaCy `Doc`, an iterable of those, or a pandas DataFrame or Series.
        **keyword_arguments: See `LabelKeywordArguments`.

    Returns:
        One row for each mention: a DataFrame if `notes` is a DataFrame or Series, and otherwise a list.
    """
    return _run_in_memory(_convert_doc(notes), *build_settings((), keyword_arguments))


def label_file(
    source: str | Path,
    output: str | Path,
    model: Models,
    *,
    sample: int | None = None,
    seed: int = 0,
    workers: int | None = 1,
    overwrite: bool = False,
    restart: bool = False,
    on_progress: ProgressCallback | None = None,
    **keyword_arguments: Unpack[LabelKeywordArguments],
) -> Run:
    """Label a file of notes, as `notesift label` does. An interrupted run resumes.

    Args:
        source: A file or directory of notes, or `-` for standard input.
        output: The file to write. Its extension selects the format.
        model: One model or a list: a built-in name, a model's file or directory, an entry point's name,
            `llm:TASK`, `package.module:object`, or a `notesift.Model`.
        sample: Label only a random sample of this many notes, enriched by the rules of the models' tasks.
        seed: The seed of the sample.
        workers: The number of processes, or None for one for each usable core.
        overwrite: Replace `output` if it exists.
        restart: Discard the checkpoint of an unfinished run.
        on_progress: Called after each batch with the completed note count and, if known, fraction of the input.
        **keyword_arguments: See `LabelKeywordArguments`.

    Returns:
        The run's counts, failures and options.
    """
    from notesift.serving.batch import RunOptions, run_file

    run_options = RunOptions(workers, overwrite, restart, on_progress, sample, seed)
    return run_file(Path(source), Path(output), *build_label_settings(model, keyword_arguments), run_options)


def annotate_file(
    source: str | Path,
    output: str | Path,
    *,
    omop: bool = False,
    omop_vocabulary: str | Path | None = None,
    workers: int | None = 1,
    overwrite: bool = False,
    restart: bool = False,
    on_progress: ProgressCallback | None = None,
    **keyword_arguments: Unpack[LabelKeywordArguments],
) -> Run:
    """Write the mentions in a file of notes, as `notesift annotate` does. An interrupted run resumes.

    Args:
        source: A file or directory of notes, or `-` for standard input.
        output: The file to write. Its extension selects the format.
        omop: Write the columns of OMOP's NOTE_NLP table.
        omop_vocabulary: A directory with OMOP's CONCEPT and CONCEPT_RELATIONSHIP tables, which supply the concept
            ids. It implies `omop`.
        workers: The number of processes, or None for one for each usable core.
        overwrite: Replace `output` if it exists.
        restart: Discard the checkpoint of an unfinished run.
        on_progress: Called after each batch with the completed note count and, if known, fraction of the input.
        **keyword_arguments: See `LabelKeywordArguments`.

    Returns:
        The run's counts, failures and options.
    """
    from notesift.serving.batch import RunOptions, run_file

    run_options = RunOptions(workers, overwrite, restart, on_progress)
    settings, vocabulary = build_settings((), keyword_arguments), None
    if omop_vocabulary is not None:
        from notesift.corpora.omop_vocabulary import OmopVocabulary

        omop, vocabulary = True, OmopVocabulary(Path(omop_vocabulary))
    return run_file(Path(source), Path(output), *settings, run_options, omop=omop, omop_vocabulary=vocabulary)


def build_label_settings(model: Models, keyword_arguments: LabelKeywordArguments) -> tuple[JobConfig, NoteOptions]:
    if not (models := list_model_specs(model)):
        raise NotesiftError("model must have at least one model; got an empty list.")
    return build_settings(models, keyword_arguments)


def list_model_specs(model: Models) -> tuple[ModelSpec, ...]:
    """Return one model specification, or several, as a tuple."""
    is_single = isinstance(model, str) or hasattr(model, "predict") or not isinstance(model, Iterable)
    return (cast(ModelSpec, model),) if is_single else tuple(cast(Iterable[ModelSpec], model))


def _to_tuple(value: Any) -> tuple[Any, ...]:
    return (value,) if isinstance(value, str | os.PathLike) else tuple(value)


def build_settings(
    models: tuple[ModelSpec, ...], keyword_arguments: LabelKeywordArguments
) -> tuple[JobConfig, NoteOptions]:
    valid_names = LabelKeywordArguments.__optional_keys__
    if unknown_names := keyword_arguments.keys() - valid_names:
        raise TypeError(f"Unknown argument {min(unknown_names)}. Valid arguments: {', '.join(sorted(valid_names))}.")
    options = keyword_arguments.get("options", PipelineOptions())
    note_options = NoteOptions(
        keyword_arguments.get("text_column"),
        keyword_arguments.get("id_column"),
        keyword_arguments.get("encoding", "utf-8"),
        _to_tuple(keyword_arguments.get("keep", ())),
        _to_tuple(keyword_arguments.get("where", ())),
        keyword_arguments.get("include_withdrawn", False),
    )
    icd10, include_text = keyword_arguments.get("icd10", False), not keyword_arguments.get("no_text", False)
    llm = keyword_arguments.get("llm", LLMOptions())
    thresholds: tuple[tuple[str, float], ...] = ()
    if (threshold := keyword_arguments.get("threshold")) is not None:
        from notesift.training.threshold_overrides import parse_thresholds

        if not models:
            raise TypeError("threshold applies to label, and not to annotate.")
        thresholds = parse_thresholds(threshold)
    return JobConfig(models, options, icd10, include_text, note_options.encoding, llm, thresholds), note_options


def _run_in_memory(notes: Any, config: JobConfig, note_options: NoteOptions) -> Any:
    pandas = sys.modules.get("pandas")  # slow to import, and already imported if `notes` is a DataFrame
    job = config.load_cached()
    if pandas and isinstance(notes, pandas.DataFrame | pandas.Series):
        from notesift.corpora.frames import build_results_frame, read_frame_notes
        from notesift.serving.record import build_frame_record

        table = read_frame_notes(notes, note_options)
        table.check_no_text_is_kept(config.include_text)
        schema = job.build_schema(table.kept_columns)
        rows, indices, failures, statistics = _run_job(job, _iter_frame_notes(notes, table), schema.kept)
        table.selection.check_matches()
        result = build_results_frame(schema, rows, notes.index[indices])
        result.attrs["counts"] = dict(table.counts)
        result.attrs[RECORD_ATTRIBUTE] = build_frame_record(table, note_options, statistics, failures)
    else:
        if note_options != NoteOptions(encoding=note_options.encoding):
            raise NotesiftError("Column options such as keep and where require notes to be a DataFrame.")
        result, _, failures, _ = _run_job(job, _iter_string_notes(notes), [])
    if failures and isinstance(notes, str):
        raise NotesiftError(failures[0]["error"])
    if failures:
        descriptions = " ".join(f"Note {failure['note_id']}: {failure['error']}" for failure in failures[:10])
        warnings.warn(f"{len(failures):,} of the notes failed. {descriptions}", stacklevel=3)
    return result


def _run_job(
    job: Job, notes: Iterable[Note], kept_columns: Sequence[str]
) -> tuple[list[Row], list[int], list[Row], RunStatistics]:
    rows: list[Row] = []
    indices, failures = [], []
    statistics = RunStatistics()
    for chunk in iter_chunks(notes):
        results = run_chunk(job, chunk, kept_columns)
        rows += results.rows
        indices += [note.position for note in results.notes]
        failures += results.failures
        statistics.add_counts(results.statistics)
    return rows, indices, failures, statistics


def _convert_doc(value: Any) -> Any:
    """Return a spaCy Doc as its annotated text, and any other value unchanged."""
    if (spacy_tokens := sys.modules.get("spacy.tokens")) and isinstance(value, spacy_tokens.Doc):
        from notesift.integrations.adapters import read_doc

        return read_doc(value)
    return value


def _iter_frame_notes(frame: Any, table: Notes) -> Iterator[Note]:
    """Yield the notes of `table`, which was read from `frame` as text, restoring the annotations of Doc cells."""
    columns = [frame] if frame.ndim == 1 else [c for name, c in frame.items() if str(name).strip() == table.text_column]
    cells = columns[0].tolist() if columns and columns[0].dtype == object else None
    for note in table:
        text = _convert_doc(cells[note.position]) if cells else None
        yield note._replace(text=text) if isinstance(text, AnnotatedText) and text == note.text else note


def _is_missing(value: object) -> bool:
    """Whether `value` is None, NaN or `pandas.NA`, which are empty notes in a DataFrame too."""
    pandas_na = getattr(sys.modules.get("pandas"), "NA", None)
    return value is None or value is pandas_na or (isinstance(value, float) and math.isnan(value))


def _iter_string_notes(notes: Any) -> Iterable[Note]:
    if isinstance(notes, os.PathLike) or (
        isinstance(notes, str) and _FILE_NAME.fullmatch(notes) and Path(notes).exists()
    ):
        raise NotesiftError("notes must be note text; got a file path. For a file, use label_file or annotate_file.")
    if isinstance(notes, dict | bytes) or not isinstance(notes, Iterable):
        raise NotesiftError(f"notes must be strings, Docs, a DataFrame or a Series; got {type(notes).__name__}.")
    for index, text in enumerate(map(_convert_doc, [notes] if isinstance(notes, str) else notes)):
        if _is_missing(text):
            text = ""
        if not isinstance(text, str):
            raise NotesiftError(f"Note {index + 1} is {type(text).__name__}, not a string or a Doc.")
        yield Note(str(index + 1), text, position=index)
