"""Mentions as the NOTE_NLP table of the OMOP Common Data Model, version 5.4."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import orjson

from notesift.corpora.cells import normalize_id
from notesift.corpora.columnar import Categorical, ColumnarRows, Columns, ResultRows, get_columns, to_categorical
from notesift.corpora.notes import Note, Notes
from notesift.corpora.schema import Column, FlatSchema
from notesift.corpora.writers import Writer, create_writer

if TYPE_CHECKING:
    from notesift.corpora.omop_vocabulary import OmopVocabulary

_COLUMNS = [
    Column("note_nlp_id", "integer"),
    Column("note_id", "integer"),
    Column("section_concept_id", "integer"),
    Column("snippet"),
    Column("offset"),
    Column("lexical_variant"),
    Column("note_nlp_concept_id", "integer"),
    Column("note_nlp_source_concept_id", "integer"),
    Column("nlp_system"),
    Column("nlp_date", "date"),
    Column("nlp_datetime", "datetime"),
    Column("term_exists"),
    Column("term_temporal"),
    Column("term_modifiers"),
]
_NO_CONCEPT = 0
_MAX_TEXT_LENGTH = 250
_SNIPPET_CONTEXT_LENGTH = 50
_NON_AFFIRMING_FLAGS = ("negated", "uncertain", "hypothetical", "family")
_MODIFIERS = ("cui", "icd9", "section", *_NON_AFFIRMING_FLAGS, "historical")
_STAGED_SCHEMA = FlatSchema(
    [
        Column(name)
        for name in (
            *("note_id", "snippet", "offset", "lexical_variant"),
            *("term_exists", "term_temporal", "term_modifiers", "codes"),
        )
    ]
)
_INTEGER = re.compile(r"[0-9]{1,19}")
# A loader would store the apostrophe that escapes a spreadsheet formula, so text starts after these characters.
_FORMULA_PREFIX = re.compile(r"^(?:['\s]*[=+@-])+\s*")


def require_integer_ids(notes: Notes) -> Iterator[Note]:
    """Yield `notes`, and raise at the first id that NOTE_NLP's integer `note_id` cannot hold."""
    for note in notes:
        if not _INTEGER.fullmatch(note_id := normalize_id(note.note_id)) or int(note_id) >= 2**63:
            raise notes.rows.build_error(
                f"{notes.id_column} is not a non-negative 64-bit integer, which NOTE_NLP's note_id requires. "
                "Specify the column that has the NOTE table's ids with --id-column, or omit --omop."
            )
        yield note


def build_note_nlp_rows(mentions: Columns, notes: Categorical[Note]) -> ColumnarRows:
    """Build the rows, except the fields that `NoteNlpWriter` adds. Without a `text` column there are no snippets."""
    starts = mentions["start"]
    snippets: list[str | None] = [None] * len(starts)
    if "text" in mentions:
        snippets = list(map(_build_snippet, notes, starts, mentions["end"], strict=True))
        variants = list(map(_remove_formula_prefix, mentions["text"]))
        starts = [end - len(variant) for end, variant in zip(mentions["end"], variants, strict=True)]
    else:
        variants = [_remove_formula_prefix(name or "unlinked") for name in mentions["name"]]
    terms = list(map(_describe_term, *(mentions[name] for name in _MODIFIERS), strict=True))
    return ColumnarRows(
        {
            "note_id": Categorical([int(normalize_id(note.note_id)) for note in notes.values], notes.indices),
            "snippet": snippets,
            "offset": list(map(str, starts)),
            "lexical_variant": [variant[:_MAX_TEXT_LENGTH] for variant in variants],
            "term_exists": [term[0] for term in terms],
            "term_temporal": [term[1] for term in terms],
            "term_modifiers": [term[2] for term in terms],
            "codes": mentions["codes"],
        }
    )


def _build_snippet(note: Note, start: int, end: int) -> str:
    context = note.text[max(start - _SNIPPET_CONTEXT_LENGTH, 0) : end + _SNIPPET_CONTEXT_LENGTH]
    return _remove_formula_prefix(" ".join(context.split()))[:_MAX_TEXT_LENGTH]


def _remove_formula_prefix(text: str) -> str:
    return text if text[:1].isalnum() else _FORMULA_PREFIX.sub("", text)


@lru_cache(2**14)
def _describe_term(*modifier_values: Any) -> tuple[str, str | None, str]:
    """Return `term_exists`, `term_temporal` and `term_modifiers` for a mention's values of `_MODIFIERS`."""
    mention = dict(zip(_MODIFIERS, modifier_values, strict=True))
    modifiers = [f"{key}={value}" for key, value in mention.items() if value and isinstance(value, str)]
    modifiers += [
        f"{flag}={'true' if value else 'false'}" for flag, value in mention.items() if isinstance(value, bool)
    ]
    return (
        "N" if any(mention[flag] for flag in _NON_AFFIRMING_FLAGS) else "Y",
        "past" if mention["historical"] else None if mention["hypothetical"] else "present",
        ";".join(modifiers),
    )


class NoteNlpWriter(Writer):
    """Row ids and concept ids need the whole table, so each batch is staged as a line of JSON until the run ends.

    A line maps each column's name to its values. `codes` is dictionary-encoded, with its indices in `code_indices`.
    """

    def __init__(self, suffix: str, system: str) -> None:
        super().__init__(FlatSchema(_COLUMNS))
        self._output_writer, self._system = create_writer(suffix, self.schema), system
        self._concept_ids: dict[bytes, Sequence[tuple[int, int]]] = {}

    def encode_rows(self, rows: ResultRows) -> bytes:
        columns = get_columns(_STAGED_SCHEMA, rows)
        codes = to_categorical(columns.pop("codes"), id)
        batch = {**columns, "codes": codes.values, "code_indices": codes.indices}
        return orjson.dumps(batch, list, orjson.OPT_APPEND_NEWLINE | orjson.OPT_PASSTHROUGH_DATACLASS)

    def map_concepts(self, encoded: Path, vocabulary: OmopVocabulary) -> str:
        """Look up the concept ids of the staged rows for `finish_file`, and return a summary of their coverage."""
        counts: Counter[bytes] = Counter()
        for _, code_keys in _iter_staged_batches(encoded):
            counts.update(code_keys)
        mapped_count = 0
        for key, ids in zip(counts, vocabulary.map_codes(list(map(orjson.loads, counts))), strict=True):
            mapped_count += counts[key] * any(standard for standard, _ in ids)
            self._concept_ids[key] = ids
        return f"Mentions with a standard OMOP concept: {mapped_count:,} of {counts.total():,}."

    def finish_file(self, encoded: Path) -> Path:
        numbered_path, next_row_id = encoded.with_suffix(".numbered"), 1
        constants: dict[str, Any] = {name: _NO_CONCEPT if name.endswith("concept_id") else None for name, _ in _COLUMNS}
        constants |= {"nlp_system": self._system, "nlp_date": date.today()}
        with numbered_path.open("wb") as file:
            file.write(self._output_writer.encode_header())
            for staged_columns, code_keys in _iter_staged_batches(encoded):
                columns = self._add_concept_ids(staged_columns, code_keys) if self._concept_ids else staged_columns
                zeros = [0] * len(columns["note_id"])
                columns["note_nlp_id"] = list(range(next_row_id, next_row_id + len(zeros)))
                next_row_id += len(zeros)
                defaults: Columns = {name: Categorical([value], zeros) for name, value in constants.items()}
                file.write(self._output_writer.encode_rows(ColumnarRows(defaults | columns)))
        return self._output_writer.finish_file(numbered_path)

    def _add_concept_ids(self, columns: Columns, code_keys: Categorical[bytes]) -> Columns:
        """Repeat each mention's row for each of its pairs of standard and source concept ids."""
        pairs = [(index, *ids) for index, key in enumerate(code_keys) for ids in self._concept_ids[key]]
        row_indices = [pair[0] for pair in pairs]
        return {
            **{name: Categorical(list(values), row_indices) for name, values in columns.items()},
            "note_nlp_concept_id": [pair[1] for pair in pairs],
            "note_nlp_source_concept_id": [pair[2] for pair in pairs],
        }


def _iter_staged_batches(path: Path) -> Iterator[tuple[Columns, Categorical[bytes]]]:
    """Yield each batch's NOTE_NLP columns, and the JSON of each row's codes."""
    with path.open("rb") as lines:
        for batch in map(orjson.loads, lines):
            # orjson over-allocates each result; `bytes` of a view copies only the content.
            code_keys = [bytes(memoryview(orjson.dumps(codes))) for codes in batch.pop("codes")]
            yield batch, Categorical(code_keys, batch.pop("code_indices"))
