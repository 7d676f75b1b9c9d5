"""AHRQ's single-level Clinical Classifications Software maps for ICD-9-CM, as published."""

from bisect import bisect_left
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from notesift.corpora.columns import require_column
from notesift.corpora.tables import read_table
from notesift.corpora.values import clean_ids
from notesift.errors import NotesiftError
from notesift.terminology import icd

_FILES = {"diagnosis": "dxref", "procedure": "prref"}
_CODE, _CATEGORY, _TITLE = "ICD-9-CM CODE", "CCS CATEGORY", "CCS CATEGORY DESCRIPTION"


@dataclass(frozen=True, slots=True)
class CcsMap:
    categories: dict[str, str]
    """By undotted code."""
    titles: dict[str, str]
    """By category."""

    def map_codes(self, codes: Iterable[str]) -> list[str | None]:
        """Return each code's category. A parent code, such as 428, has one if all its subcodes share it."""
        sorted_codes = sorted(self.categories)

        def find_category(undotted: str) -> str | None:
            if undotted in self.categories:
                return self.categories[undotted]
            subcode_categories = {
                self.categories[subcode]
                for subcode in sorted_codes[
                    bisect_left(sorted_codes, undotted) : bisect_left(sorted_codes, undotted + "~")
                ]
            }
            return subcode_categories.pop() if len(subcode_categories) == 1 else None

        return [find_category(icd.strip_dot(code)) for code in codes]


def find_ccs_file(directory: str | Path, kind: icd.Kind) -> Path:
    """Find the map for diagnoses (`$dxref 2015.csv`) or procedures (`$prref 2015.csv`) in `directory`."""
    if not Path(directory).is_dir():
        raise NotesiftError(
            f"{directory} is not a directory. --ccs takes the directory with AHRQ's $dxref and $prref files."
        )
    files = [
        file for file in Path(directory).iterdir() if _FILES[kind] in file.name.lower() and file.name[0] not in ".~"
    ]
    if len(files) != 1:
        raise NotesiftError(f"{directory} must hold one ${_FILES[kind]} file of AHRQ's CCS; found {len(files)}.")
    return files[0]


def read_ccs(source: str | Path | pd.DataFrame, *, encoding: str = "utf-8") -> CcsMap:
    table = read_table(source, encoding=encoding, only=(_CODE, _CATEGORY, _TITLE))
    name = table.attrs["source"]
    codes, categories, titles = (
        table[require_column(table.attrs["columns"], column, source=name)].str.strip("'\" \t\u00a0")
        for column in (_CODE, _CATEGORY, _TITLE)
    )
    rows = pd.DataFrame({"code": codes.map(icd.strip_dot), "category": clean_ids(categories), "title": titles})
    rows = rows[(rows["code"] != "") & (rows["category"] != "")].drop_duplicates(["code", "category"])
    if rows.empty:
        raise NotesiftError(f"{name} maps no codes.")
    if (is_duplicate := rows["code"].duplicated()).any():
        raise NotesiftError(
            f"{name} maps {rows['code'][is_duplicate].iloc[0]} to two categories. "
            "A spreadsheet may have dropped leading zeros: use the file as AHRQ publishes it."
        )
    return CcsMap(
        *(
            dict(zip(rows[keys], rows[values], strict=True))
            for keys, values in (("code", "category"), ("category", "title"))
        )
    )
