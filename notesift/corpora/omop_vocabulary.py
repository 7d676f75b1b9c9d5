"""Map codes to OMOP's standard concepts through the CONCEPT and CONCEPT_RELATIONSHIP tables."""

import csv
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from notesift.corpora.columns import require_column
from notesift.corpora.formats.source import Source, get_format_suffix
from notesift.errors import NotesiftError

# In order of preference: an ICD code can be broader than its concept.
_VOCABULARY_IDS = {"RXNORM": "RxNorm", "HPO": "HPO", "MSH": "MeSH", "ICD10CM": "ICD10CM", "ICD9CM": "ICD9CM"}
_CONCEPT_COLUMNS = ("concept_id", "vocabulary_id", "concept_code", "standard_concept")
_RELATIONSHIP_COLUMNS = ("concept_id_1", "concept_id_2", "relationship_id", "invalid_reason")
_INVALID_REASONS = ("D", "U")
_MAX_HEADER_BYTES = 10_000

type MentionCodes = Mapping[str, Sequence[str]]


class ConceptIds(NamedTuple):
    """0 is OMOP's id for no matching concept."""

    standard: int = 0
    source: int = 0


def _get_type(column: str) -> pa.DataType:
    return pa.int64() if column.startswith("concept_id") else pa.string()


class _Table:
    """An OMOP table, which is streamed in blocks. The constructor validates its header."""

    def __init__(self, directory: Path, name: str, columns: Sequence[str]) -> None:
        paths = [
            path
            for path in sorted(directory.iterdir())
            if path.name.partition(".")[0].upper() == name and get_format_suffix(path) in (".csv", ".tsv", ".txt")
        ]
        if len(paths) != 1:
            raise NotesiftError(f"{directory} must have one {name} table, such as {name}.csv; got {len(paths)}.")
        self._source = Source(paths[0])
        with self._source.open_binary() as file:
            lines = file.readline(_MAX_HEADER_BYTES).decode("utf-8-sig", "replace").splitlines()
        if not lines or "\0" in lines[0]:
            raise NotesiftError(f"{self._source} is empty, or is not UTF-8 text.")
        delimiter = max("\t,;|", key=lines[0].count)
        # Athena's tab-separated files have no quoting, and a concept's name may start with a quote.
        has_quoting = delimiter != "\t" or lines[0].startswith('"')
        self._parse_options = pyarrow.csv.ParseOptions(delimiter=delimiter, quote_char='"' if has_quoting else False)
        self._header = next(csv.reader(lines[:1], delimiter=delimiter))
        self._columns = {require_column(self._header, column, source=self._source): column for column in columns}

    def select_rows(self, **allowed_values: Collection[object]) -> Iterator[tuple[Any, ...]]:
        """Yield the rows in which each given column has one of its allowed values."""
        value_sets = {column: pa.array(list(values), _get_type(column)) for column, values in allowed_values.items()}
        read_options = pyarrow.csv.ReadOptions(column_names=self._header, skip_rows=1, use_threads=False)
        convert_options = pyarrow.csv.ConvertOptions(
            include_columns=list(self._columns),
            column_types={name: _get_type(column) for name, column in self._columns.items()},
            null_values=[],
        )
        try:
            with self._source.open_binary() as file:
                for batch in pyarrow.csv.open_csv(file, read_options, self._parse_options, convert_options):
                    batch = batch.rename_columns(list(self._columns.values()))
                    for column, values in value_sets.items():
                        batch = batch.filter(pc.is_in(batch[column], values))
                    yield from zip(*batch.to_pydict().values(), strict=True)
        except pa.ArrowInvalid as error:
            raise NotesiftError(f"{self._source} is truncated or malformed: {str(error)[:200]}") from None


class OmopVocabulary:
    """The tables in `directory`. Only the rows of the codes passed to `map_codes` are kept in memory."""

    def __init__(self, directory: Path) -> None:
        if not directory.is_dir():
            raise NotesiftError(f"--omop-vocabulary must be a directory with CONCEPT.csv; got {directory}.")
        self.directory = directory
        self._concepts = _Table(directory, "CONCEPT", _CONCEPT_COLUMNS)
        self._relationships = _Table(directory, "CONCEPT_RELATIONSHIP", _RELATIONSHIP_COLUMNS)

    def map_codes(self, all_codes: Sequence[MentionCodes]) -> list[list[ConceptIds]]:
        """Return the ids for each of `all_codes`: one item for each standard concept, or one item with none."""
        keys = {(system, code) for codes in all_codes for system in _VOCABULARY_IDS for code in codes.get(system, ())}
        mappings = self._load_mappings(keys) if keys else {}
        return [_select_concept_ids(codes, mappings) for codes in all_codes]

    def _load_mappings(self, keys: Collection[tuple[str, str]]) -> dict[tuple[str, str], list[ConceptIds]]:
        # An HPO code is spelled HP:0001945 or HP_0001945.
        key_by_code = {
            (_VOCABULARY_IDS[system], spelling): (system, code)
            for system, code in keys
            for spelling in (code, code.replace(":", "_"))
        }
        key_by_id: dict[int, tuple[str, str]] = {}
        targets: dict[int, set[int]] = {}
        for concept_id, vocabulary_id, code, _ in self._concepts.select_rows(
            vocabulary_id=_VOCABULARY_IDS.values(), concept_code={code for _, code in key_by_code}
        ):
            if key := key_by_code.get((vocabulary_id, code)):
                key_by_id[concept_id], targets[concept_id] = key, {concept_id}
        for source_id, target_id, _, invalid_reason in self._relationships.select_rows(
            relationship_id=["Maps to"], concept_id_1=key_by_id
        ):
            if invalid_reason not in _INVALID_REASONS:
                targets[source_id].add(target_id)
        standard_rows = self._concepts.select_rows(standard_concept=["S"], concept_id=set().union(*targets.values()))
        standard_ids = {row[0] for row in standard_rows}
        return {
            key: [
                ConceptIds(standard_id, source_id) for standard_id in sorted(targets[source_id] & standard_ids) or [0]
            ]
            for source_id, key in key_by_id.items()
        }


def _select_concept_ids(codes: MentionCodes, mappings: Mapping[tuple[str, str], list[ConceptIds]]) -> list[ConceptIds]:
    """Return the mapping of the first code that has a standard concept, or else the first source concept."""
    candidates: list[list[ConceptIds]] = []
    for system in _VOCABULARY_IDS:
        mapped = [mappings[system, code] for code in codes.get(system, ()) if (system, code) in mappings]
        # RxNorm codes are a product's ingredients, which all apply. Other systems' codes are alternatives.
        candidates += [[ids for group in mapped for ids in group]] if system == "RXNORM" and mapped else mapped
    mapped_groups = (group for group in candidates if any(ids.standard for ids in group))
    return next(mapped_groups, candidates[0][:1] if candidates else [ConceptIds()])
