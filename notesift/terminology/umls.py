"""The files of a UMLS release: their rows, and the codes and is-a relations in them."""

from collections.abc import Collection, Iterator
from contextlib import closing
from pathlib import Path
from sys import intern

from notesift.corpora.formats.source import DECOMPRESSORS, Source
from notesift.corpora.schema import CODE_SYSTEMS
from notesift.terminology import icd

# An entry term is filed under the code of a broader heading, so only these term types make a code the concept's own.
_NAMING_TERM_TYPES = {
    "MSH": ("MH", "NM"),
    "HPO": ("PT",),
    "MONDO": ("PT",),
    "ICD9CM": ("PT", "HT"),
    "ICD10CM": ("PT", "HT"),
}
# The values of RELA by which RxNorm derives CUI2 from CUI1.
_DRUG_RELATIONS = ("tradename_of", "form_of", "has_ingredient", "has_part", "consists_of")
# Other sources' unlabelled CHD relations are topical: a disease's children there include its symptoms and tests.
_TAXONOMIES = ("MSH", "ICD9CM", "ICD10CM")

type Relations = dict[str, dict[str, None]]
"""An ordered set of CUIs for each CUI."""


def find_release_file(directory: Path, name: str) -> Path | None:
    paths = (
        parent / f"{name}{suffix}" for parent in (directory, directory / "META") for suffix in ("", *DECOMPRESSORS)
    )
    return next(filter(Path.is_file, paths), None)


def read_rrf(source: Source, field_count: int) -> Iterator[list[str]]:
    with closing(source.iter_lines()) as lines:
        for line_number, line in enumerate(lines, 1):
            if line.isspace():
                continue
            *fields, _ = line.split("|")
            if len(fields) != field_count:
                raise source.build_error(
                    line_number, f"this row has {len(fields)} fields, not {field_count}. The file may be truncated."
                )
            yield fields


def is_concept_code(source: str, term_type: str, code: str, suppress: str) -> bool:
    """Whether the MRCONSO row with these SAB, TTY, CODE and SUPPRESS values gives its concept a code."""
    if source not in CODE_SYSTEMS or suppress == "O" or code == "NOCODE" or "-" in code:  # a range, as in J09-J18
        return False
    if source == "RXNORM":
        return True
    # An ICD-9-CM procedure code, such as 47.01, has the digits of a diagnosis, such as 470.1.
    return term_type in _NAMING_TERM_TYPES[source] and (source != "ICD9CM" or icd.is_valid(code))


def read_relations(source: Source, sources: Collection[str]) -> tuple[Relations, Relations]:
    """Return the parents of each concept, and the ingredients of each brand name, from MRREL.

    Only the parents in `sources` count, if any is given.
    """
    parent_ids: Relations = {}
    ingredient_ids: Relations = {}
    for row in read_rrf(source, 16):
        # REL and RELA state how CUI2 relates to CUI1.
        cui1, cui2, attribute, source_name, suppress = row[0], row[4], row[7], row[10], row[14]
        if suppress == "O" or cui1 == cui2:
            continue
        if source_name == "RXNORM" and attribute == "tradename_of":
            ingredient_ids.setdefault(cui2, {})[cui1] = None
        is_parent = attribute == "isa" or (source_name == "RXNORM" and attribute in _DRUG_RELATIONS)
        is_parent |= row[3] == "CHD" and not attribute and source_name in _TAXONOMIES
        if is_parent and (not sources or source_name in sources):
            parent_ids.setdefault(intern(cui2), {})[intern(cui1)] = None
    return parent_ids, ingredient_ids
