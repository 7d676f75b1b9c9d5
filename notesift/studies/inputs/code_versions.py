"""Code tables with both ICD versions: an unambiguous name for each code, and translation to ICD-9-CM."""

import re
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from notesift.terminology import icd, icd10
from notesift.terminology.translation import translate_to_icd9

if TYPE_CHECKING:
    from notesift.studies.inputs.code_tables import Codes

_PREFIX = "icd10:"
_ICD10_NAME = re.compile(rf"{_PREFIX}.*|[A-UW-Z][\dA][\dA-Z](\.[\dA-Z]+)?|[\dA-Z]{{7}}")
_MAX_EXAMPLES = 5


def format_icd10_name(code: str, kind: icd.Kind) -> str:
    """Return the dotted code. V codes get a prefix, since both versions have them: `icd10:V43.52XA`."""
    return code if kind == "procedure" else _PREFIX * code.startswith("V") + icd.format_icd10(code)


def is_icd10(name: str) -> bool:
    return _ICD10_NAME.fullmatch(name) is not None


def is_label(name: str) -> bool:
    """Return whether `name` is a model's label, such as `goc_LIM`, and not an ICD code."""
    return "_" in name


def is_icd9(name: str) -> bool:
    return not (is_icd10(name) or is_label(name))


def get_code_category(name: str) -> str:
    """Return a diagnosis code's category, or a label unchanged."""
    return name if is_label(name) else name.partition(".")[0]


def get_code_title(name: str) -> str | None:
    return icd10.get_title(name.removeprefix(_PREFIX)) if is_icd10(name) else icd.get_title(name)


def unify_versions(codes: Codes) -> Codes:
    """Translate the diagnoses to ICD-9-CM if they have both versions."""
    return translate_diagnoses(codes) if any(map(is_icd9, codes.table["code"].cat.categories)) else codes


def translate_diagnoses(codes: Codes) -> Codes:
    """Replace each ICD-10-CM code with its ICD-9-CM translation. A code that has none is kept as it is."""
    names, name_indices = codes.table["code"].cat.categories, codes.table["code"].cat.codes.to_numpy()
    targets = {name: translate_to_icd9(name.removeprefix(_PREFIX)) for name in names if is_icd10(name)}
    if not targets:
        return codes
    replacements = [targets.get(name) or (name,) for name in names]
    sizes = np.array([len(replacement) for replacement in replacements])
    row_sizes = sizes[name_indices]
    rows = np.repeat(np.arange(len(name_indices)), row_sizes)
    offsets = np.arange(len(rows)) - (np.cumsum(row_sizes) - row_sizes)[rows]
    new_names = pd.Categorical([name for replacement in replacements for name in replacement])
    table = codes.table.iloc[rows].reset_index(drop=True)
    table["code"] = new_names.take((np.cumsum(sizes) - sizes)[name_indices[rows]] + offsets)

    counts = codes.table["code"].value_counts()
    translations = pd.DataFrame(
        [
            (
                name.removeprefix(_PREFIX),
                get_code_title(name),
                counts[name],
                "; ".join(target),
                "; ".join(icd.get_title(code) or "" for code in target),
            )
            for name, target in targets.items()
        ],
        columns=["icd10", "icd10_title", "count", "icd9", "icd9_title"],
    ).sort_values("count", ascending=False, kind="stable", ignore_index=True)
    untranslated = translations[translations["icd9"] == ""]
    remark = (
        f"{translations['count'].sum() - untranslated['count'].sum():,} ICD-10-CM diagnoses were translated to "
        "ICD-9-CM by the General Equivalence Mappings, which are approximate (see code_translations.csv)."
    )
    if len(untranslated):
        remark += (
            f" {untranslated['count'].sum():,} with no equivalent keep their ICD-10-CM code, such as "
            f"{', '.join(untranslated['icd10'].head(_MAX_EXAMPLES))}."
        )
    return replace(codes, table=table, translations=translations, remarks=[*codes.remarks, remark])
