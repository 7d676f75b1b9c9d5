import json
import shutil
import sys
from contextlib import chdir

import pandas as pd
import pyarrow.parquet as pq
import pytest
from pyspark.errors import PythonException
from pyspark.sql import SparkSession
from typer.testing import CliRunner

from notesift import NotesiftError, Prediction, TaskSpec
from notesift.api.labelling import annotate_file, label_file
from notesift.api.spark import annotate_spark, label_spark
from notesift.api.training import train
from notesift.api.vocabulary import build_vocabulary
from notesift.cli import app
from notesift.corpora.demo.notes import build_note_tables
from notesift.nlp.options import PipelineOptions

pytestmark = pytest.mark.external

TEXTS = ["She is DNR/DNI.", "No fever. Zorbitis is present.", None, "Family meeting held today.", "a" * 2_000_001]
NOTES = pd.DataFrame(
    {"ROW_ID": range(6), "HADM.ID": [1.0, None, 2, 2, 3, 3], "ISERROR": [None] * 5 + [1], "TEXT": [*TEXTS, "DNR"]}
)


@pytest.fixture(autouse=True)
def disable_java_optimization(monkeypatch):
    """Java need not optimise code that runs for seconds."""
    monkeypatch.setenv("JAVA_TOOL_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")


def sort_by_id(rows):
    return sorted(rows, key=lambda row: row["note_id"])


def test_the_command_gives_the_rows_of_one_machine(tmp_path):
    (source := tmp_path / "notes.parquet").mkdir()
    times = pd.date_range("2020-01-01 10:00:00.000000001", periods=6, unit="ns")
    notes = NOTES.assign(charttime=times, storetime=times.tz_localize("Asia/Tokyo"))
    for directory, rows in {"site=007": notes[:3], "site=08/nested/_batch[1]": notes[3:]}.items():
        (source / directory).mkdir(parents=True)
        rows.to_parquet(source / directory / "a.parquet", row_group_size=2)
    keep = ["hadm_id", "site", "charttime", "storetime"]
    (output := tmp_path / "spark.parquet").mkdir()
    (output / "part-00000-of-an-earlier-run.parquet").write_text("old")
    local_run = label_file(source, tmp_path / "local.parquet", "goc", keep=keep)
    arguments = [source, "-o", output, "-m", "goc", "--spark", "local[2]", "--overwrite"]
    arguments += [f"--keep={column}" for column in keep]
    result = CliRunner().invoke(app, ["label", *map(str, arguments)], catch_exceptions=False)  # one JVM for both tests
    assert result.exit_code == 3, result.output
    assert sort_by_id(pq.read_table(output).to_pylist()) == pq.read_table(local_run.output).to_pylist()
    rows = sort_by_id(pq.read_table(output).to_pylist())
    assert [row["site"] for row in rows] == ["007"] * 3 + ["08"] * 2
    assert rows[0]["charttime"] == "2020-01-01 10:00:00.000000001"
    record = json.loads((tmp_path / "spark.parquet.run.json").read_text())
    assert (record["counts"], record["found"]) == (local_run.counts, local_run.found)
    assert (tmp_path / "spark.parquet.errors.csv").read_text() == (tmp_path / "local.parquet.errors.csv").read_text()


def test_annotate_command_gives_the_rows_of_one_machine(tmp_path):
    NOTES.to_parquet(source := tmp_path / "notes.parquet", row_group_size=2)
    local_run = annotate_file(source, tmp_path / "local.parquet", keep="hadm_id")
    arguments = [source, "-o", tmp_path / "spark.parquet", "--keep=hadm_id", "--spark", "local[1]"]
    result = CliRunner().invoke(app, ["annotate", *map(str, arguments)], catch_exceptions=False)
    assert result.exit_code == 3, result.output
    rows = sort_by_id(pq.read_table(tmp_path / "spark.parquet").to_pylist())
    assert rows == pq.read_table(local_run.output).to_pylist()
    assert [row["negated"] for row in rows if row["text"] == "fever"] == [1]
    assert (tmp_path / "spark.parquet.errors.csv").read_text() == (tmp_path / "local.parquet.errors.csv").read_text()


@pytest.fixture
def spark(monkeypatch):
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    with SparkSession.builder.master("local[1]").config("spark.ui.enabled", "false").getOrCreate() as session:
        yield session


def test_a_users_files_reach_the_executors(spark, tmp_path):
    (driver_directory := tmp_path / "driver").mkdir()
    (driver_directory / "terms.csv").write_text("term,cui,type\nzorbitis,C9999999,disorder\n")
    build_vocabulary(driver_directory / "terms.csv", driver_directory / "custom.vocab")
    (driver_directory / "custom.toml").write_text('[[rules]]\nid = "z"\nlabel = "ZORB"\nconcepts = ["C9999999"]\n')
    models, options = (
        [driver_directory / "trained", str(driver_directory / "custom.toml")],
        PipelineOptions(vocab=driver_directory / "custom.vocab"),
    )
    train("goc", build_note_tables()["annotations.csv"], driver_directory / "trained", options=options)
    NOTES[:4].to_parquet(tmp_path / "notes.parquet")
    local_run = label_file(tmp_path / "notes.parquet", tmp_path / "local.parquet", models, options=options)
    frame = spark.read.parquet(str(tmp_path / "notes.parquet"))
    labels = label_spark(frame, models, options=options)
    shutil.rmtree(driver_directory)  # as on a cluster, where the executors cannot see the driver's disk
    rows = sort_by_id(row.asDict(recursive=True) for row in labels.collect())
    assert rows == pq.read_table(local_run.output).to_pylist()
    assert [(row["trained_LIM"], row["custom_ZORB"]) for row in rows] == [(1, 0), (0, 1), (0, 0), (0, 0)]
    with pytest.raises(NotesiftError, match="--id-column"):
        label_spark(frame.drop("ROW_ID"), "goc")


def test_a_model_object_and_a_local_module_reach_the_executors(spark, tmp_path, monkeypatch):
    class LengthModel:
        name, task = "length", TaskSpec("length", ["LONG"])

        def predict(self, batch):
            return [Prediction({"LONG": len(text) > 20}) for text in batch.texts]

    (driver_directory := tmp_path / "driver").mkdir()
    (driver_directory / "spark_terms.py").write_text("TERM = 'DNR'")
    (driver_directory / "spark_model.py").write_text(
        "import notesift, spark_terms\n"
        "class Model:\n"
        "    name, task = 'term', notesift.TaskSpec('term', ['FOUND'])\n"
        "    def predict(self, batch):\n"
        "        return [notesift.Prediction({'FOUND': spark_terms.TERM in text}) for text in batch.texts]\n"
    )
    frame = spark.createDataFrame([("1", TEXTS[0]), ("2", TEXTS[1])], ["note_id", "text"])
    monkeypatch.setattr(sys, "path", list(sys.path))
    with chdir(driver_directory):
        labels = label_spark(frame, [LengthModel(), "spark_model:Model"])
    shutil.rmtree(driver_directory)
    assert sorted(map(tuple, labels.select("note_id", "length_LONG", "term_FOUND").collect())) == [
        ("1", 0, 1),
        ("2", 1, 0),
    ]


def test_annotate_spark_returns_mentions_and_raises_for_a_failed_note(spark):
    frame = spark.createDataFrame([("1", "No fever."), ("2", ""), ("3", "a" * 2_000_001)], ["note_id", "text"])
    [row] = annotate_spark(frame, where="note_id!=3").collect()
    assert (row["note_id"], row["text"], row["negated"]) == ("1", "fever", 1)
    with pytest.raises(PythonException, match="Note 3 failed"):
        annotate_spark(frame).collect()


def test_pieces_in_different_partitions_are_joined(spark):
    rows = [(1, 2, "a DNR patient."), (2, 1, "She is DNR."), (1, 1, "She is not ")]
    frame = spark.createDataFrame(rows, "NOTE_ID int, LINE int, NOTE_TEXT string").repartition(3)
    actual = {row["note_id"]: row["goc_LIM"] for row in label_spark(frame, "goc").collect()}
    assert actual == {"1": 0, "2": 1}
