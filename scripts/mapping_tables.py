"""Readers of the mapping tables that no wheel contains: Mondo's exact matches and DrugCentral's identifiers."""

import csv
import gzip
import urllib.request
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

_MONDO_URL = "https://raw.githubusercontent.com/monarch-initiative/mondo/fad2512/src/ontology/mappings"
URLS = {
    "mondo_exactmatch_umls.sssom.tsv": f"{_MONDO_URL}/mondo_exactmatch_umls.sssom.tsv",
    "mondo_exactmatch_icd10cm.sssom.tsv": f"{_MONDO_URL}/mondo_exactmatch_icd10cm.sssom.tsv",
    "mondo_exactmatch_mesh.sssom.tsv": f"{_MONDO_URL}/mondo_exactmatch_mesh.sssom.tsv",
    "drugcentral_identifiers.tsv": "https://raw.githubusercontent.com/olegursu/drugtarget/64630f7/identifiers.tsv",
}
DEFAULT_DIRECTORY = Path(__file__).resolve().parents[1] / "build" / "tables"


def read_rows(directory: Path, name: str) -> Iterator[dict[str, str]]:
    """Yield the rows of `directory`/`name`.gz, which is downloaded first if it does not exist."""
    path = directory / f"{name}.gz"
    if not path.exists():
        directory.mkdir(parents=True, exist_ok=True)
        with urllib.request.urlopen(URLS[name], timeout=60) as response:
            path.write_bytes(gzip.compress(response.read()))
    with gzip.open(path, "rt", encoding="utf-8") as file:
        yield from csv.DictReader((line for line in file if not line.startswith("#")), delimiter="\t")


def read_mondo_matches(directory: Path, system: str) -> dict[str, list[str]]:
    """Return the codes of `system` (umls, icd10cm or mesh) by Mondo id."""
    codes = defaultdict(list)
    for row in read_rows(directory, f"mondo_exactmatch_{system}.sssom.tsv"):
        codes[row["subject_id"]].append(row["object_id"].partition(":")[2])
    return dict(codes)


def read_mondo_labels(directory: Path) -> dict[str, str]:
    """Return the labels by Mondo id. They are more recent than the names in `ontologies.read_mondo`."""
    return {row["subject_id"]: row["subject_label"] for row in read_rows(directory, "mondo_exactmatch_umls.sssom.tsv")}


def read_drugcentral(directory: Path) -> dict[str, dict[str, str]]:
    """Return the identifiers of each ingredient, by name and then by identifier type."""
    identifiers: dict[str, dict[str, str]] = defaultdict(dict)
    for row in read_rows(directory, "drugcentral_identifiers.tsv"):
        id_type = "MSH" if row["ID_TYPE"].startswith("MESH") else row["ID_TYPE"]
        identifiers[row["DRUG_NAME"]].setdefault(id_type, row["IDENTIFIER"])
    return dict(identifiers)
