"""Latent semantic analysis of codes: a patient-by-code count matrix, term weighting and truncated SVD."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.preprocessing import normalize
from sklearn.utils.extmath import randomized_svd

from notesift.studies.comorbidity.config import ClusteringConfig, LocalWeight, TermWeight
from notesift.studies.inputs.code_versions import get_code_category


@dataclass(frozen=True, slots=True)
class Documents:
    ids: pd.Index
    terms: pd.Index
    counts: sparse.csr_array
    """A row for each id, and a column for each term. Both are sorted, so clusters do not depend on input order."""

    @classmethod
    def from_codes(cls, codes: pd.DataFrame, settings: ClusteringConfig, terms: pd.Index | None = None) -> Documents:
        """Count the codes in a table of `id`, `code` and `principal`, ignoring those outside `terms` if provided."""
        ids, raw_codes = codes["id"].astype("category").cat, codes["code"].astype("category").cat
        is_selected = np.ones(len(codes), bool) if settings.keep_principal else ~codes["principal"].to_numpy(bool)
        stems = pd.Index(
            [get_code_category(code) if settings.stem else code for code in raw_codes.categories], dtype=str
        )
        rows, columns = ids.codes.to_numpy()[is_selected], raw_codes.codes.to_numpy()[is_selected]
        if terms is None:
            terms = stems[np.unique(columns)].unique().sort_values()
        columns = terms.get_indexer(stems).astype(np.int32)[columns]
        in_vocabulary = columns >= 0
        shape, order = (len(ids.categories), len(terms)), ids.categories.argsort()
        counts = sparse.csr_array(
            (np.ones(in_vocabulary.sum()), (rows[in_vocabulary], columns[in_vocabulary])), shape=shape
        )
        return cls(ids.categories[order], terms, counts[order])

    @property
    def has_terms(self) -> np.ndarray:
        return np.asarray(np.diff(self.counts.indptr) > 0)


@dataclass(frozen=True, slots=True)
class Projection:
    terms: pd.Index
    local_weight: LocalWeight
    weights: np.ndarray
    axes: np.ndarray
    """The right singular vectors: a row for each dimension."""

    @classmethod
    def from_documents(cls, documents: Documents, settings: ClusteringConfig) -> Projection:
        counts = documents.counts[documents.has_terms]
        weights = compute_term_weights(counts, settings.term_weight)
        weighted = _apply_weights(counts, settings.local_weight, weights)
        _, _, axes = randomized_svd(weighted, min(settings.dimensions, *counts.shape), random_state=settings.seed)
        return cls(documents.terms, settings.local_weight, weights, axes)

    def transform_counts(self, counts: sparse.csr_array) -> np.ndarray:
        """Project to (patients, dimensions), L2-normalized so that distance is independent of the code count."""
        return np.asarray(normalize(_apply_weights(counts, self.local_weight, self.weights) @ self.axes.T, copy=False))


def compute_term_weights(counts: sparse.csr_array, kind: TermWeight) -> np.ndarray:
    """Entropy: from 1 for a term in one document to 0 for a uniform one. Normal: the inverse L2 norm."""
    document_count, term_count = counts.shape
    if kind == "normal":
        return 1 / np.sqrt(np.bincount(counts.indices, counts.data**2, term_count))
    share = counts.data / np.bincount(counts.indices, counts.data, term_count)[counts.indices]
    entropy = -np.bincount(counts.indices, share * np.log2(share), term_count)
    return np.asarray(np.maximum(1 - entropy / np.log2(document_count), 0).round(12))


def _apply_weights(counts: sparse.csr_array, local_weight: LocalWeight, weights: np.ndarray) -> sparse.csr_array:
    values = weights[counts.indices] * (np.log2(1 + counts.data) if local_weight == "log" else 1)
    return sparse.csr_array((values, counts.indices, counts.indptr), shape=counts.shape)
