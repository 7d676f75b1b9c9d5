"""Label or annotate notes on Spark: a DataFrame, or from Parquet to Parquet."""

import os
import re
import sys
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

from notesift.api.labelling import LabelKeywordArguments, Models, build_label_settings, build_settings
from notesift.corpora.output import write_directory_atomically
from notesift.corpora.rows import list_input_files
from notesift.errors import NotesiftError, import_extra
from notesift.serving.batch import FAILURE_WRITER, check_outputs, write_sidecar_files
from notesift.serving.record import (
    MAX_REPORTED_FAILURES,
    Run,
    build_counts_record,
    build_options_record,
    sort_label_counts,
)

if TYPE_CHECKING:
    from pyspark.sql import DataFrame, SparkSession


def label_spark(notes: DataFrame, model: Models, **keyword_arguments: Unpack[LabelKeywordArguments]) -> DataFrame:
    """Label the notes of a Spark DataFrame.

    Args:
        notes: A DataFrame with a text column and an id column.
        model: One model or several, as for `label`. A model object must be picklable.
        **keyword_arguments: See `LabelKeywordArguments`.

    Returns:
        A lazily evaluated DataFrame with the columns of Parquet output.
    """
    _import_pyspark()
    from notesift.serving.spark import SparkRun

    return SparkRun(notes, *build_label_settings(model, keyword_arguments)).result


def annotate_spark(notes: DataFrame, **keyword_arguments: Unpack[LabelKeywordArguments]) -> DataFrame:
    """Find the concept mentions of the notes of a Spark DataFrame.

    Args:
        notes: A DataFrame with a text column and an id column.
        **keyword_arguments: See `LabelKeywordArguments`.

    Returns:
        A lazily evaluated DataFrame with one row for each mention, and the columns of Parquet output. It has no
        `error` column, so its evaluation raises an error if a note fails.
    """
    _import_pyspark()
    from notesift.serving.spark import SparkRun

    return SparkRun(notes, *build_settings((), keyword_arguments), raise_on_failure=True).result


def run_file_on_spark(
    source: str | Path,
    output: str | Path,
    model: Models | None,
    *,
    master: str,
    overwrite: bool = False,
    **keyword_arguments: Unpack[LabelKeywordArguments],
) -> Run:
    """Implement `label --spark`, or `annotate --spark` if `model` is None. `output` is a directory of parts."""
    _import_pyspark()
    from notesift.serving.spark import SparkRun
    from notesift.serving.spark_input import read_parquet_frame

    start_time, source, output = time.monotonic(), Path(source), Path(output)
    config, note_options = (
        build_settings((), keyword_arguments) if model is None else build_label_settings(model, keyword_arguments)
    )
    if not source.exists():
        raise NotesiftError(f"{source} does not exist.")
    parts = list_input_files(source)
    if {parts[0].suffix.lower(), output.suffix.lower()} != {".parquet"}:
        raise NotesiftError(f"--spark requires .parquet input and output; got {parts[0].name} and {output.name}.")
    if output.resolve() in source.resolve().parents:
        raise NotesiftError(f"{output} contains the input, and is never overwritten. Choose another output.")
    check_outputs(source, output, config, overwrite=overwrite, is_directory=True)
    old_parts = [file for pattern in ("part-*", ".part-*") for file in output.glob(pattern)]
    with _open_session(master) as spark, write_directory_atomically(output, overwrite=overwrite) as temporary_directory:
        frame = read_parquet_frame(spark, source, parts, note_options.names)
        spark_run = SparkRun(frame, config, note_options, source)
        spark_run.result.write.parquet(str(temporary_directory.resolve()), mode="overwrite")
        total, notes = spark_run.aggregate_partitions(), spark_run.notes
        if 0 < total.counts["read"] == total.counts["filtered"]:
            raise NotesiftError(" ".join(["--where selects no row.", *total.unmatched_filters]))
        core_count = spark.sparkContext.defaultParallelism
        for part in old_parts:  # part names are unique to a run, so old parts would be read with the new ones
            part.unlink()
    run = Run(
        input=source,
        output=output,
        metadata=spark_run.metadata,
        options=build_options_record(
            config, note_options, spark=master, text_column=notes.text_column, id_column=notes.id_column
        ),
        counts=build_counts_record(total.counts, total.statistics.notes, total.statistics.failed),
        found=sort_label_counts(spark_run.metadata, total.statistics.found),
        failures=total.failures[:MAX_REPORTED_FAILURES],
        remarks=total.unmatched_filters,
        resumed_notes=0,
        characters=total.statistics.characters,
        seconds=time.monotonic() - start_time,
        workers=core_count,
        notes_digest=total.statistics.notes_digest,
    )
    write_sidecar_files(run, FAILURE_WRITER.encode_header() + FAILURE_WRITER.encode_rows(total.failures))
    return run


def _import_pyspark() -> None:
    import_extra("pyspark", "spark")
    warnings.filterwarnings("ignore", "PySpark does not yet fully support pandas")  # only Arrow is used


@contextmanager
def _open_session(master: str) -> Iterator[SparkSession]:
    from py4j.protocol import Py4JError  # type: ignore[import-untyped]
    from pyspark.errors import PySparkException
    from pyspark.sql import SparkSession

    if SparkSession.getActiveSession():
        raise NotesiftError("A Spark session is already running. Pass its DataFrame to label_spark.")
    builder = SparkSession.builder.master(master).appName("notesift").config("spark.ui.enabled", "false")
    builder = builder.config("spark.sql.execution.arrow.maxRecordsPerBatch", "1000").config("spark.log.level", "ERROR")
    if master.startswith("local"):
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        os.environ.setdefault("SPARK_LOCAL_IP", "127.0.0.1")  # otherwise Spark listens on the network
    try:
        spark = builder.getOrCreate()
    except Py4JError, PySparkException:
        raise NotesiftError(
            f"Spark did not start on {master}. It needs Java 17 or later, and a valid master."
        ) from None
    try:
        yield spark
    except (Py4JError, PySparkException) as error:
        if match := re.search("NotesiftError: (.+)", str(error)):
            raise NotesiftError(match[1]) from None
        condition = error.getCondition() if isinstance(error, PySparkException) else None
        raise NotesiftError(f"Spark failed ({condition or type(error).__name__}). Its log has the cause.") from None
    finally:
        spark.stop()
