import json
import random

import pytest

from notesift.corpora.columnar import Categorical, ColumnarRows
from notesift.corpora.schema import Column, FlatSchema
from notesift.corpora.writers import create_writer

SCHEMA = FlatSchema([Column("id"), Column('a "b"'), Column("start", "integer"), Column("text"), Column("name")])
FRAGMENTS = [",\n,", '"', "\\", "}", "=", "\u2028", "é", "\r", " ", "x"]


def generate_rows(seed):
    generator = random.Random(seed)

    def generate_texts(count):
        return ["".join(generator.choices(FRAGMENTS, k=generator.randrange(4))) for _ in range(count)]

    indices = generator.choices(range(3), k=seed % 7)
    return ColumnarRows(
        {
            "id": Categorical(generate_texts(3), indices),
            'a "b"': Categorical([None, *generate_texts(2)], indices),
            "start": list(range(len(indices))),
            "text": generate_texts(len(indices)),
            "name": Categorical(generate_texts(3), indices),
        }
    )


@pytest.mark.parametrize("suffix", [".jsonl", ".csv", ".tsv"])
def test_columns_and_rows_encode_to_the_same_bytes(suffix):
    writer = create_writer(suffix, SCHEMA)
    for rows in map(generate_rows, range(50)):
        assert writer.encode_rows(rows) == writer.encode_rows(list(rows))


def test_json_lines_round_trip():
    writer = create_writer(".jsonl", SCHEMA)
    for rows in map(generate_rows, range(50)):
        assert list(map(json.loads, writer.encode_rows(rows).decode().splitlines())) == list(rows)
