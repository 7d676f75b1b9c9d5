import csv
import gzip
import io
import json
import random

import pandas as pd
import pytest
import spacy
from spacy.tokens import DocBin
from typer.testing import CliRunner

import notesift
from notesift import NotesiftError, annotate, annotate_file
from notesift.cli import app
from notesift.corpora.mentions import parse_codes
from notesift.corpora.schema import Column, FlatSchema
from notesift.corpora.tables import read_table
from notesift.corpora.writers import create_writer

TEXT = "Fever on warfarin. Fever again. Started Maxzide. She is DNR."
CONCEPT_HEADER = "concept_id\tconcept_name\tvocabulary_id\tstandard_concept\tconcept_code"
RELATIONSHIP_HEADER = "concept_id_1\tconcept_id_2\trelationship_id\tinvalid_reason"


@pytest.fixture
def source(tmp_path):
    pd.DataFrame({"note_id": [1], "text": [TEXT]}).to_csv(tmp_path / "notes.csv", index=False)
    return tmp_path / "notes.csv"


@pytest.fixture(scope="module")
def expected():
    return [row["codes"] for row in annotate(TEXT)]


def read_codes(source):
    return [{key: codes for key, codes in parse_codes(cell).items() if codes} for cell in read_table(source)["codes"]]


def test_rows_have_lists_of_codes_by_system(expected):
    fever, warfarin, _, maxzide, dnr = expected
    assert (fever["HPO"], warfarin["RXNORM"], len(maxzide["RXNORM"]), dnr) == (["HP:0001945"], ["11289"], 2, {})


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".tsv.gz", ".parquet"])
def test_codes_round_trip_through_each_format(source, tmp_path, expected, suffix):
    annotate_file(source, output := tmp_path / f"out{suffix}")
    assert read_codes(output) == expected
    if suffix == ".csv":
        assert list(map(json.loads, pd.read_csv(output)["codes"])) == expected
    if suffix == ".parquet":
        frame = pd.read_parquet(output)
        assert read_codes(frame) == expected
        frame.to_csv(tmp_path / "saved.csv")
        assert read_codes(tmp_path / "saved.csv") == expected


def test_a_frame_has_codes(source, expected):
    assert annotate(pd.read_csv(source))["codes"].tolist() == expected


def test_span_codes_survive_serialization(expected):
    doc = notesift.load()(TEXT)
    [restored] = DocBin().from_bytes(DocBin(docs=[doc]).to_bytes()).get_docs(spacy.blank("en").vocab)
    assert [span._.codes for span in restored.ents] == [row["codes"] for row in annotate(restored)] == expected


def test_vocab_show_prints_codes():
    assert "RXNORM 11289" in CliRunner().invoke(app, ["vocab", "show", "warfarin"]).output


@pytest.fixture
def athena(tmp_path, expected):
    """The concept ids are made up."""
    first_ingredient, second_ingredient = expected[3]["RXNORM"]
    concepts = [
        CONCEPT_HEADER,
        '1\t"Fever, with an unclosed quote\tMeSH\t\tD005334',
        "2\tFever\tICD9CM\t\t780.60",
        "3\tFever\tSNOMED\tS\t386661006",
        "4\tRetired fever\tSNOMED\t\t1",
        "5\tSame code in another vocabulary\tSNOMED\tS\t11289",
        "6\twarfarin\tRxNorm\t\t11289",
        f"7\tingredient\tRxNorm\tS\t{first_ingredient}",
        f"8\tingredient\tRxNorm\tS\t{second_ingredient}",
    ]
    relationships = [RELATIONSHIP_HEADER, "1\t4\tMaps to\t", "1\t5\tMaps to\tD", "2\t3\tMaps to\t", "2\t5\tIs a\t"]
    (directory := tmp_path / "athena").mkdir()
    (directory / "CONCEPT.csv").write_text("\n".join(concepts) + "\n")
    (directory / "concept_relationship.csv.gz").write_bytes(gzip.compress("\r\n".join(relationships).encode()))
    return directory


@pytest.mark.parametrize(("name", "read"), [("out.csv", pd.read_csv), ("out.parquet", pd.read_parquet)])
def test_omop_rows_have_standard_concept_ids(source, tmp_path, athena, name, read):
    run = annotate_file(source, tmp_path / name, omop_vocabulary=athena)
    table = read(tmp_path / name)[
        ["note_nlp_id", "lexical_variant", "note_nlp_concept_id", "note_nlp_source_concept_id"]
    ]
    assert table.to_numpy().tolist() == [
        [1, "Fever", 3, 2],
        [2, "warfarin", 0, 6],
        [3, "Fever", 3, 2],
        [4, "Maxzide", 7, 7],
        [5, "Maxzide", 8, 8],
        [6, "DNR", 0, 0],
    ]
    assert run.remarks == ["Mentions with a standard OMOP concept: 3 of 5."]


@pytest.mark.parametrize(
    ("content", "message"),
    [("", "is empty"), ("concept_id\tconcept_name\n", "vocabulary_id"), (f"{CONCEPT_HEADER}\n1\tFev", "truncated")],
)
def test_a_malformed_omop_table_is_an_error(source, tmp_path, athena, content, message):
    (athena / "CONCEPT.csv").write_text(content)
    with pytest.raises(NotesiftError, match=message):
        annotate_file(source, tmp_path / "out.csv", omop_vocabulary=athena)
    assert not (tmp_path / "out.csv").exists()


def test_an_omop_table_is_never_overwritten(source, athena):
    with pytest.raises(NotesiftError, match="is an input"):
        annotate_file(source, athena / "CONCEPT.csv", omop_vocabulary=athena, overwrite=True)


@pytest.mark.parametrize(("suffix", "delimiter"), [(".csv", ","), (".tsv", "\t")])
@pytest.mark.parametrize("column_count", [1, 3])
def test_quoting_equals_that_of_the_csv_module(suffix, delimiter, column_count):
    generator, names = random.Random(0), "abc"[:column_count]
    rows = [["a" * (n > 0) + "".join(generator.choices('a ,\t"\r\né', k=n)) for _ in names] for n in [*range(5)] * 40]
    csv.writer(expected := io.StringIO(), delimiter=delimiter).writerows(rows)
    writer = create_writer(suffix, FlatSchema(list(map(Column, names))))
    assert writer.encode_rows([dict(zip(names, row, strict=True)) for row in rows]).decode() == expected.getvalue()
