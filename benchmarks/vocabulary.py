"""Time a vocabulary of a million generated terms against the embedded one.

Run: python benchmarks/vocabulary.py NOTES.csv
The terms are random sequences of the embedded terms' words, so that prefixes match as often as those of real terms.
"""

import csv
import os
import random
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from notesift.nlp.concepts.vocabulary import EMBEDDED_VOCABULARY_PATH, Vocabulary

TERM_COUNT = 1_000_000


def measure_process(*arguments: object) -> tuple[float, float]:
    """Run Python with `arguments`, and return its CPU seconds and peak resident megabytes."""
    child = subprocess.Popen(
        [sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
    )
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"{arguments} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024


def write_terms(path: Path) -> None:
    embedded_terms, rng = list(Vocabulary.load(EMBEDDED_VOCABULARY_PATH).terms), random.Random(0)
    words = [word for term in embedded_terms for word in term.lower().split()]
    terms = dict.fromkeys(embedded_terms)
    while len(terms) < TERM_COUNT:
        terms[" ".join(rng.choices(words, k=rng.randint(2, 6)))] = None
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("term", "cui"), *((term, f"C{n // 3:07}") for n, term in enumerate(terms))])


def main(notes_path: str, directory: Path) -> None:
    # In a separate process, since a child process inherits the peak memory of its parent.
    with ProcessPoolExecutor(1) as pool:
        pool.submit(write_terms, directory / "terms.csv").result()
    (directory / "one.jsonl").write_text('{"note_id": "1", "text": "No fever."}')
    seconds, peak_megabytes = measure_process(
        "-m", "notesift", "vocab", "build", directory / "terms.csv", "-o", directory / "large.vocab"
    )
    print(
        f"build: {seconds:.0f} s, {peak_megabytes:.0f} MB; "
        f"file {(directory / 'large.vocab').stat().st_size / 1e6:.0f} MB"
    )
    import_seconds = min(measure_process("-c", "import spacy")[0] for _ in range(2))
    annotate = ("-m", "notesift", "annotate", "-o", directory / "out.jsonl", "--overwrite", "--workers", 1)
    for name, options in {"embedded": (), "large": ("--vocab", directory / "large.vocab")}.items():
        startup_seconds = min(measure_process(*annotate, directory / "one.jsonl", *options)[0] for _ in range(2))
        seconds, peak_megabytes = min(measure_process(*annotate, notes_path, *options) for _ in range(2))
        print(
            f"{name}: start-up {startup_seconds / import_seconds:.2f} x import spacy; "
            f"then {seconds - startup_seconds:.2f} s; peak {peak_megabytes:.0f} MB"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(sys.argv[1], Path(temporary_directory))
