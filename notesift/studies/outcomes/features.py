"""Encoding of predictors as design matrices. All encoding parameters are estimated from the training rows."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pandas as pd
from sklearn.base import TransformerMixin
from sklearn.compose import ColumnTransformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, OneHotEncoder

from notesift.errors import NotesiftError
from notesift.metrics.confusion import FloatArray

MISSING, OTHER = "(missing)", "(other)"
EXCLUDED = "left out"
UNUSABLE = "empty, constant, or text with no common value"
_SKEW_THRESHOLD = 1.0
_MAX_LEVELS = 20
_MIN_LEVEL_COUNT = 5


@dataclass(frozen=True, slots=True)
class ColumnEncoding:
    name: str
    description: str
    terms: list[tuple[str, str]]
    """The level ("" for a number) and the odds ratio's comparison, for each output column."""
    raw: TransformerMixin
    """For tree models, which need no transform and handle missing values natively."""
    prepared: TransformerMixin
    """For the other models: log-transformed if skewed, and mean-imputed."""


@dataclass(frozen=True, slots=True)
class PredictorEncoder:
    """Two fitted `ColumnTransformer`s with the same output columns; see `ColumnEncoding`."""

    encodings: tuple[ColumnEncoding, ...]
    raw: ColumnTransformer
    prepared: ColumnTransformer
    incomplete_predictors: frozenset[str]

    @classmethod
    def from_predictors(cls, predictors: pd.DataFrame) -> PredictorEncoder:
        encodings = tuple(encoding for _, values in predictors.items() if (encoding := fit_column(values)))
        if not encodings:
            raise NotesiftError(f"Each predictor is {UNUSABLE}: {', '.join(map(str, predictors.columns))}.")
        raw = ColumnTransformer([(str(index), e.raw, [e.name]) for index, e in enumerate(encodings)])
        prepared = ColumnTransformer([(str(index), e.prepared, [e.name]) for index, e in enumerate(encodings)])
        incomplete_predictors = frozenset(predictors.columns[predictors.isna().any()])
        return cls(encodings, raw.fit(predictors), prepared.fit(predictors), incomplete_predictors)

    def encode_raw(self, predictors: pd.DataFrame) -> FloatArray:
        return np.ascontiguousarray(self.raw.transform(predictors))

    def encode_prepared(self, predictors: pd.DataFrame) -> FloatArray:
        return np.ascontiguousarray(self.prepared.transform(predictors))

    def list_terms(self) -> pd.DataFrame:
        """Return the `predictor`, `level` and `comparison` of each column of the design matrices."""
        terms = [(encoding.name, *term) for encoding in self.encodings for term in encoding.terms]
        return pd.DataFrame(terms, columns=["predictor", "level", "comparison"])

    def describe_predictors(self, predictors: pd.DataFrame) -> pd.DataFrame:
        descriptions = {encoding.name: encoding.description for encoding in self.encodings}
        return pd.DataFrame(
            {
                "predictor": predictors.columns,
                "used_as": [descriptions.get(name, EXCLUDED) for name in predictors.columns],
                "missing": predictors.isna().sum().to_numpy(),
            }
        )


def fit_column(values: pd.Series) -> ColumnEncoding | None:
    """Select a column's encoding by its dtype and distribution. Return None if the encoding would be constant."""
    if pd.api.types.is_numeric_dtype(values):
        return _build_numeric_encoding(values.astype(float)) if values.nunique() > 1 else None
    return _build_categorical_encoding(values)


def _build_numeric_encoding(values: pd.Series) -> ColumnEncoding:
    to_floats = FunctionTransformer(partial(np.asarray, dtype=float))
    description, comparison, transform = "number", "per unit", to_floats
    if (minimum := values.min()) >= 0 and values.nunique() > 2 and values.skew() > _SKEW_THRESHOLD:
        # The smallest positive value is a scale-invariant offset, and equals 1 for counts.
        offset = 0.0 if minimum > 0 else float(values[values > 0].min())
        description, comparison = "number, log", "per doubling" + (f" of value + {offset:g}" if offset else "")
        transform = FunctionTransformer(lambda column: np.log2(np.asarray(column, float).clip(minimum) + offset))
    prepared = make_pipeline(transform, SimpleImputer())
    return ColumnEncoding(str(values.name), description, [("", comparison)], to_floats, prepared)


def _build_categorical_encoding(values: pd.Series) -> ColumnEncoding | None:
    """One-hot encode against the most frequent level, with the infrequent levels pooled as OTHER."""
    counts = _convert_to_levels(values).value_counts().sort_index().sort_values(ascending=False, kind="stable")
    levels = list(counts[counts >= _MIN_LEVEL_COUNT].index[:_MAX_LEVELS])
    if len(levels) < len(counts) and OTHER not in levels:
        levels.append(OTHER)
    if len(levels) < 2:
        return None
    fallback_index = levels.index(OTHER) if OTHER in levels else 0

    def get_level_indices(column: pd.DataFrame) -> np.ndarray:
        indices = pd.Index(levels).get_indexer(_convert_to_levels(column.iloc[:, 0]))
        return np.asarray(np.where(indices < 0, fallback_index, indices).reshape(-1, 1))

    one_hot = OneHotEncoder(categories=[np.arange(len(levels))], drop="first", sparse_output=False)
    encoder = make_pipeline(FunctionTransformer(get_level_indices), one_hot)
    terms = [(level, f"against {levels[0]}") for level in levels[1:]]
    return ColumnEncoding(str(values.name), f"{len(levels)} categories", terms, encoder, encoder)


def _convert_to_levels(values: pd.Series) -> pd.Series:
    return values.astype(str).where(values.notna(), MISSING)
