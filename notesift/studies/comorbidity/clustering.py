"""Cluster models (Gaussian mixture and Ward), and the serializable clustering with its codes and ranks."""

import warnings
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.cluster import hierarchy
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from notesift.errors import NotesiftError
from notesift.studies.comorbidity.config import ClusteringConfig, Method
from notesift.studies.comorbidity.embedding import Documents, Projection
from notesift.studies.inputs.code_versions import get_code_title
from notesift.studies.titles import find_column_title

FORMAT_VERSION = 1
_DISCRIMINATIVE_CODE_COUNT = 5
SAMPLE_SIZES = {"em": 20_000, "hierarchical": 4_000}
"""The maximum number of points to fit on. Ward's method stores all pairwise distances."""

# Without a minimum variance, EM fits a degenerate component to patients with identical codes.
_MIN_VARIANCE = 0.01


@dataclass(frozen=True, slots=True)
class Mixture:
    """A diagonal Gaussian mixture. For Ward's method, equal variances and shares give nearest-centroid assignment."""

    means: np.ndarray
    variances: np.ndarray
    shares: np.ndarray

    @classmethod
    def from_points(cls, points: np.ndarray, clusters: int, method: Method, seed: int) -> Mixture:
        """Fit at most `clusters` non-empty components to (points, dimensions), sorted by descending size."""
        if len(points) > SAMPLE_SIZES[method]:
            points = points[np.random.default_rng(seed).choice(len(points), SAMPLE_SIZES[method], replace=False)]
        clusters = min(clusters, len(np.unique(points.round(8), axis=0)))
        if method == "em":
            model = GaussianMixture(
                clusters, covariance_type="diag", reg_covar=_MIN_VARIANCE, n_init=3, random_state=seed
            )
            with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
                model.fit(points)
            mixture = cls(model.means_, model.covariances_, model.weights_)
        else:
            labels = hierarchy.fcluster(hierarchy.ward(points), clusters, criterion="maxclust")
            means = np.array([points[labels == label].mean(axis=0) for label in np.unique(labels)])
            mixture = cls(means, np.ones_like(means), np.ones(len(means)))
        return mixture.sort_by_size(points)

    def sort_by_size(self, points: np.ndarray) -> Mixture:
        sizes = np.bincount(self.assign_clusters(points)[0], minlength=len(self.means))
        order = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
        return Mixture(self.means[order], self.variances[order], self.shares[order])

    def assign_clusters(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each point's most probable cluster (zero-based) and its posterior probability."""
        precision = 1 / self.variances
        constant = (self.means**2 * precision + np.log(self.variances)).sum(axis=1) - 2 * np.log(self.shares)
        likelihood = points @ (self.means * precision).T - (points**2 @ precision.T + constant) / 2
        return likelihood.argmax(axis=1), softmax(likelihood, axis=1).max(axis=1)


@dataclass(frozen=True, slots=True)
class Clustering:
    settings: ClusteringConfig
    projection: Projection
    mixture: Mixture
    discriminative_codes: pd.DataFrame
    """Each `cluster`'s most discriminative codes: `code`, `title`, and the share with it `inside` and `outside`."""
    ranks: tuple[int, ...] | None = None

    @classmethod
    def from_documents(cls, documents: Documents, settings: ClusteringConfig) -> Clustering:
        counts = documents.counts[documents.has_terms]
        if min(counts.shape) < 2:
            hint = "" if settings.keep_principal else " The principal diagnosis counts only with --keep-principal."
            raise NotesiftError(f"Clustering needs at least two patients with diagnosis codes, and two codes.{hint}")
        projection = Projection.from_documents(documents, settings)
        points = projection.transform_counts(counts)
        mixture = Mixture.from_points(points, settings.clusters, settings.method, settings.seed).sort_by_size(points)
        if len(mixture.means) < 2:
            raise NotesiftError("The patients' codes do not differ, so there is nothing to cluster.")
        return cls(
            settings,
            projection,
            mixture,
            find_discriminative_codes(counts, documents.terms, mixture.assign_clusters(points)[0]),
        )

    @property
    def numbers(self) -> range:
        return range(1, len(self.mixture.means) + 1)

    @property
    def descriptions(self) -> list[str]:
        return [
            "; ".join(self.discriminative_codes["code"][self.discriminative_codes["cluster"] == number])
            for number in self.numbers
        ]

    def assign_ranks(self, ranks: Mapping[int, int]) -> Clustering:
        if set(ranks) != set(self.numbers):
            raise NotesiftError(f"ranks must cover exactly the clusters 1 to {len(self.numbers)}; got {list(ranks)}.")
        return replace(self, ranks=tuple(int(ranks[number]) for number in self.numbers))

    def to_json(self) -> dict[str, Any]:
        """Serialize the parameters and aggregates. The result contains no id and no patient's codes."""
        return {
            "format_version": FORMAT_VERSION,
            "settings": asdict(self.settings),
            "ranks": self.ranks,
            "telling": self.discriminative_codes.to_dict("list"),
            "terms": self.projection.terms.tolist(),
            "weights": self.projection.weights.tolist(),
            "axes": self.projection.axes.tolist(),
            **{name: values.tolist() for name, values in asdict(self.mixture).items()},
        }

    @classmethod
    def from_json(cls, document: Any, source: object = "The clustering") -> Clustering:
        try:
            if document["format_version"] > FORMAT_VERSION:
                raise NotesiftError(f"{source} was saved by a newer notesift. Upgrade to open it.")
            settings, terms = ClusteringConfig(**document["settings"]), pd.Index(document["terms"], dtype=str)
            clusters, dimensions = np.shape(document["means"])

            def read_array(name: str, *shape: int) -> np.ndarray:
                return np.asarray_chkfinite(document[name], float).reshape(shape)

            axes, size = read_array("axes", dimensions, len(terms)), (clusters, dimensions)
            projection = Projection(terms, settings.local_weight, read_array("weights", len(terms)), axes)
            mixture = Mixture(
                read_array("means", *size), read_array("variances", *size), read_array("shares", clusters)
            )
            if terms.has_duplicates or min(mixture.variances.min(), mixture.shares.min()) <= 0:
                raise ValueError
            discriminative_codes = pd.DataFrame(document["telling"])[["cluster", "code", "title", "inside", "outside"]]
            clustering = cls(settings, projection, mixture, discriminative_codes)
            return clustering.assign_ranks(dict(enumerate(document["ranks"], 1))) if document["ranks"] else clustering
        except KeyError, TypeError, ValueError:
            raise NotesiftError(f"{source} is not a clustering that notesift saved, or is corrupt.") from None


def find_discriminative_codes(counts: sparse.csr_array, terms: pd.Index, labels: np.ndarray) -> pd.DataFrame:
    """Return each cluster's top codes by prevalence x log(prevalence / overall prevalence)."""
    tables, total_counts = [], np.bincount(counts.indices, minlength=len(terms))
    for label in np.unique(labels):
        is_member = labels == label
        size, cluster_counts = is_member.sum(), np.bincount(counts[is_member].indices, minlength=len(terms))
        term_indices = np.flatnonzero(cluster_counts)
        prevalence = cluster_counts[term_indices] / size
        top_indices = np.lexsort(
            (-prevalence, -(prevalence * np.log(prevalence * len(labels) / total_counts[term_indices])).round(12))
        )[:_DISCRIMINATIVE_CODE_COUNT]
        codes = term_indices[top_indices]
        table = {
            "cluster": label + 1,
            "code": terms[codes],
            "title": [find_column_title(code) or get_code_title(code) or "" for code in terms[codes]],
            "inside": prevalence[top_indices],
            "outside": (total_counts - cluster_counts)[codes] / (len(labels) - size),
        }
        tables.append(pd.DataFrame(table))
    return pd.concat(tables, ignore_index=True)
