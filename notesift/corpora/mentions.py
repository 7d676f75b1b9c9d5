"""Select the mentions that affirm their concept, from the output of `notesift annotate`."""

import re
from array import array
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import orjson
import pandas as pd

from notesift.corpora.cells import NO, YES
from notesift.corpora.columns import find_column
from notesift.corpora.rows import Rows

_FLAGS = ("negated", "historical", "hypothetical", "family", "uncertain")
# These sections list substances to avoid and diseases prevented, not current conditions or drugs.
_NON_AFFIRMING_SECTIONS = ("allergies", "immunizations")
_CODE_LIST = re.compile(r"""["'](\w+)["']:\s*(?:array\()?\[([^\]]*)\]""")
_FLAG_VALUES = dict.fromkeys(YES, True) | dict.fromkeys(NO, False)


class ConceptKey(NamedTuple):
    name: str
    cui: str
    type: str
    codes: str = ""
    """As JSON, which is hashable and is parsed only if a code is requested."""


def get_affirmed_concept(mention: Mapping[str, Any], uncertain: bool) -> ConceptKey | None:
    """Return the concept of `mention` if it currently applies to the patient. `uncertain` includes hedged mentions."""
    if mention["section"] in _NON_AFFIRMING_SECTIONS or any(
        mention[flag] for flag in (_FLAGS[:-1] if uncertain else _FLAGS)
    ):
        return None
    codes = mention.get("codes", "")  # an earlier release's output has none
    cell = codes if isinstance(codes, str) else orjson.dumps(codes).decode()
    return ConceptKey(mention["name"], mention["cui"] or "", mention["type"], cell)


def parse_codes(cell: str) -> dict[str, list[str]]:
    """Parse a `codes` cell: JSON, or a Python dictionary as `DataFrame.to_csv` writes it."""
    pairs = _CODE_LIST.findall(cell)
    return {system: re.findall(r"""["']([^"']+)["']""", codes) for system, codes in pairs}


def is_annotate_output(columns: Sequence[str]) -> bool:
    return all(find_column(columns, name) for name in ("negated", "start", "cui"))


def iter_affirmed_mentions(rows: Rows, uncertain: bool) -> Iterator[tuple[str, ConceptKey]]:
    """The note's id and the concept of each affirmed mention in a file."""
    column_indices = {
        name: rows.require_column_index(name) for name in ("note_id", "name", "cui", "type", "section", *_FLAGS)
    }
    if (codes_index := rows.find_column_index("codes")) is not None:
        column_indices["codes"] = codes_index
    for row in rows:
        mention: dict[str, Any] = {name: row[index].strip() for name, index in column_indices.items()}
        try:
            mention |= {flag: _FLAG_VALUES[mention[flag].lower()] for flag in _FLAGS}
        except KeyError:
            raise rows.build_error("a flag is not 0, 1, true or false.") from None
        if concept := get_affirmed_concept(mention, uncertain):
            yield mention["note_id"], concept


def build_concept_tables(mentions: Iterable[tuple[int, ConceptKey]]) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the distinct concepts, and a table of (`note`, `concept`) index pairs."""
    concept_indices: dict[ConceptKey, int] = {}
    index_pairs = array("i")
    for note_index, concept in mentions:
        index_pairs.extend((note_index, concept_indices.setdefault(concept, len(concept_indices))))
    pairs = pd.DataFrame(np.asarray(index_pairs).reshape(-1, 2), columns=["note", "concept"])
    return pd.DataFrame(list(concept_indices), columns=list(ConceptKey._fields), dtype=str), pairs
