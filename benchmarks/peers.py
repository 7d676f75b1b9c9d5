"""Print a peer's throughput in MB/s, excluding start-up. It runs in medspaCy's environment, without notesift.

python benchmarks/peers.py negspacy|medspacy TERMS.txt NOTES.csv SECONDS
"""

import csv
import sys
import time
from pathlib import Path


def build_negspacy(terms):
    import negspacy.negation  # noqa: F401 - registers the component
    import spacy

    nlp = spacy.blank("en")
    nlp.add_pipe("sentencizer")
    patterns = [{"label": "TERM", "pattern": term} for term in terms]
    nlp.add_pipe("entity_ruler", config={"phrase_matcher_attr": "LOWER"}).add_patterns(patterns)
    nlp.add_pipe("negex")
    return nlp


def build_medspacy(terms):
    import loguru
    import medspacy
    from medspacy.ner import TargetRule

    loguru.logger.disable("PyRuSH")
    nlp = medspacy.load()
    nlp.add_pipe("medspacy_sectionizer")
    nlp.get_pipe("medspacy_target_matcher").add([TargetRule(term, "TERM") for term in terms])
    return nlp


def measure_throughput(nlp, path, seconds):
    csv.field_size_limit(10**7)
    with path.open(newline="", encoding="utf-8") as file:
        texts = [row["TEXT"] for row in csv.DictReader(file)]
    start_time, character_count = time.perf_counter(), 0
    for text in texts:
        nlp(text)
        character_count += len(text)
        if time.perf_counter() - start_time > seconds:
            break
    return character_count / 1e6 / (time.perf_counter() - start_time)


if __name__ == "__main__":
    peer, terms, notes_path, seconds = sys.argv[1:]
    build_pipeline = {"negspacy": build_negspacy, "medspacy": build_medspacy}[peer]
    print(
        measure_throughput(
            build_pipeline(Path(terms).read_text(encoding="utf-8").splitlines()), Path(notes_path), float(seconds)
        )
    )
