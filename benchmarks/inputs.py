"""Notes of several shapes, sampled from a file of source notes.

python benchmarks/inputs.py ROWS OUT.csv [SOURCE]   writes a MIMIC-shaped file of any length
"""

import csv
import random
import re
import sys
import textwrap
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path

from notesift.corpora.demo import build_note_tables
from notesift.corpora.notes import open_notes

SHAPES = {"typical": 2_000, "one-line": 90, "50 KB": 50_000, "upper-case": 1_000}
"""The mean length of each shape's notes."""
COLUMNS = ("ROW_ID", "SUBJECT_ID", "HADM_ID", "CHARTTIME", "TEXT")


def load_source_text(path: Path | None) -> str:
    """Concatenate and hard-wrap the notes at `path`. Prefer real notes: the demo's have few words and many labels."""
    if path:
        with open_notes(path) as notes:
            texts = [note.text for note in islice(notes, 5_000)]
    else:
        texts = list(build_note_tables()["notes.csv"]["TEXT"]) * 20
    return "\n\n".join("\n".join(textwrap.fill(line, 76) for line in text.splitlines()) for text in texts)


def generate_rows(source: str, shape: str) -> Iterator[tuple[int, int, int, str, str]]:
    """Yield rows indefinitely. Numbers are randomized, since they rarely repeat in real notes."""
    rng = random.Random(1)
    for row_id in count(1):
        length = int(SHAPES[shape] * rng.uniform(0.5, 1.5))
        start = source.find(" ", rng.randrange(len(source) - length))
        text = re.sub(r"\d\d", lambda _: str(rng.randrange(10, 100)), source[start + 1 : start + length])
        day = f"21{rng.randrange(100):02}-{rng.randint(1, 12):02}-{rng.randint(1, 28):02}"
        if shape == "one-line":
            text = " ".join(text.split())
        else:
            text = f"[**{day}**] [**Name {rng.randrange(10_000)}**]\n{text}"
        yield row_id, row_id // 40, row_id // 30, f"{day} 08:00:00", text.upper() if shape == "upper-case" else text


def write_notes(path: Path, source: str, shape: str, row_count: int) -> float:
    """Write a CSV file, and return the size of its text in megabytes."""
    character_count = 0
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS)
        for row in islice(generate_rows(source, shape), row_count):
            writer.writerow(row)
            character_count += len(row[-1])
    return character_count / 1e6


if __name__ == "__main__":
    text = load_source_text(Path(sys.argv[3]) if len(sys.argv) > 3 else None)
    print(f"{write_notes(Path(sys.argv[2]), text, 'typical', int(sys.argv[1])):,.0f} MB of text")
