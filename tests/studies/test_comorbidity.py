import json
import math
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from statsmodels.formula.api import ols
from statsmodels.stats.anova import anova_lm

from notesift.errors import NotesiftError
from notesift.studies.comorbidity import Clustering, ClusteringConfig, RegressionConfig, run_comorbidity_study
from notesift.studies.comorbidity.analysis import build_change_table, compute_cochran_armitage, estimate_densities
from notesift.studies.comorbidity.api import comorbidity
from notesift.studies.comorbidity.clustering import Mixture
from notesift.studies.comorbidity.embedding import Documents, Projection, compute_term_weights
from notesift.studies.comorbidity.linear_model import fit_linear_model


def build_code_table(**patients):
    rows = [(name, code, not index) for name, codes in patients.items() for index, code in enumerate(codes.split())]
    return pd.DataFrame(rows, columns=["id", "code", "principal"])


TWO_CLUSTER_CODES = build_code_table(
    a="486 428.0 427.31", b="486 428.22 427.31", c="486 428.0", d="486 250.60 585.3", e="486 250.00 585.6", f="486"
)


def test_documents_are_stemmed_and_lack_the_principal_diagnosis():
    codes = build_code_table(a="486 428.0 428.22 E849.7", b="428.0 V45.81")
    documents = Documents.from_codes(codes, ClusteringConfig())
    assert documents.terms.tolist() == ["428", "E849", "V45"]
    assert documents.counts.toarray().tolist() == [[2, 1, 0], [0, 0, 1]]
    unstemmed = Documents.from_codes(codes, ClusteringConfig(stem=False, keep_principal=True))
    assert unstemmed.terms.tolist() == ["428.0", "428.22", "486", "E849.7", "V45.81"]


def test_term_weights_with_reference_values():
    counts = sparse.csr_array(np.array([[1, 1, 1, 3], [1, 0, 1, 1], [1, 0, 0, 0], [1, 0, 0, 0]], float))
    # In all four: 0. In one: 1. In two: 1 - 1/2. Split 3:1, which is 0.8113 bits: 1 - 0.8113/2.
    assert compute_term_weights(counts, "entropy") == pytest.approx([0, 1, 0.5, 0.59436], abs=1e-5)
    assert compute_term_weights(counts, "normal") == pytest.approx([1 / 2, 1, 2**-0.5, 10**-0.5])


@pytest.mark.parametrize(("local", "cosine"), [("binary", 2**-0.5), ("log", 2 / 5**0.5)])
def test_local_weights_with_reference_values(local, cosine):
    # Three of a code weigh log2(4) = 2, so the first patient is (2, 1) or (1, 1), and the second (1, 0).
    projection = Projection(pd.Index(["428", "250"]), local, np.ones(2), np.eye(2))
    first, second = projection.transform_counts(sparse.csr_array(np.array([[3.0, 1], [1, 0]])))
    assert first @ second == pytest.approx(cosine)


@pytest.mark.parametrize("method", ["em", "hierarchical"])
def test_two_patient_groups_form_two_clusters(method):
    result = run_comorbidity_study(TWO_CLUSTER_CODES, settings=ClusteringConfig(2, method), ranks={1: 2, 2: 1})
    assert result.assignments["cluster"].tolist() == [1, 1, 1, 2, 2, pd.NA]
    assert result.assignments["rank"].tolist() == [2, 2, 2, 1, 1, pd.NA]
    assert result.clusters["codes"].tolist() == ["428; 427", "250; 585"]
    assert result.clustering.discriminative_codes.iloc[0].tolist() == [1, "428", "Heart failure", 1, 0]


@pytest.mark.parametrize("method", ["em", "hierarchical"])
def test_saved_clustering_assigns_old_and_new_patients(method):
    fitted = run_comorbidity_study(TWO_CLUSTER_CODES, settings=ClusteringConfig(2, method), ranks={1: 2, 2: 1})
    saved = Clustering.from_json(json.loads(json.dumps(fitted.clustering.to_json())))
    pd.testing.assert_frame_equal(
        run_comorbidity_study(TWO_CLUSTER_CODES, clustering=saved).assignments, fitted.assignments
    )
    new = run_comorbidity_study(build_code_table(x="486 585.9 733.00", y="486 733.00", z="486 427.0"), clustering=saved)
    assert new.assignments["rank"].tolist() == [1, pd.NA, 2]


VERSION_1 = {
    "format_version": 1,
    "settings": {
        "clusters": 2,
        "method": "em",
        "local_weight": "log",
        "term_weight": "entropy",
        "dimensions": 2,
        "stem": True,
        "keep_principal": False,
        "seed": 0,
    },
    "ranks": None,
    "telling": {"cluster": [1, 2], "code": ["250", "428"], "title": ["", ""], "inside": [1, 1], "outside": [0, 0]},
    "terms": ["250", "428"],
    "weights": [1, 1],
    "axes": [[1, 0], [0, 1]],
    "means": [[1, 0], [0, 1]],
    "variances": [[1, 1], [1, 1]],
    "shares": [0.5, 0.5],
}


def test_released_format_version_1_file_assigns_patients():
    codes = pd.DataFrame({"patient_id": ["x", "y", "z"], "icd9_code": ["585.9", "733.00", "427.0"]})
    result = comorbidity(codes, clustering=Path(__file__).parent / "format_1")
    assert result.assignments["rank"].tolist() == [1, pd.NA, 2]
    assert result.clusters["codes"].tolist() == ["428; 427", "250; 585"]


def test_format_version_1_posterior_matches_reference_value():
    result = run_comorbidity_study(build_code_table(a="486 428.0"), clustering=Clustering.from_json(VERSION_1))
    # The squared distances are 2 and 0, so the odds are e to 1.
    assert result.assignments.iloc[0].tolist() == ["a", 2, pytest.approx(math.e / (1 + math.e), abs=1e-4)]


@pytest.mark.parametrize(
    ("change", "message"),
    [({"format_version": 2}, "newer"), ({"weights": [1]}, "corrupt"), ({"shares": [None, 1]}, "corrupt")],
)
def test_newer_or_corrupt_clustering_is_rejected(change, message):
    with pytest.raises(NotesiftError, match=message):
        Clustering.from_json(VERSION_1 | change)


def test_hierarchical_clustering_memory_is_bounded():
    points = np.random.default_rng(0).normal(size=(60_000, 2)) + np.repeat([[0, 0], [20, 0]], 30_000, axis=0)
    tracemalloc.start()
    labels, _ = Mixture.from_points(points, 2, "hierarchical", 0).assign_clusters(points)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.bincount(labels).tolist() == [30_000, 30_000]
    assert peak < 300e6  # all pairs would take 14 GB


def test_one_way_model_with_reference_values():
    # Means 2 and 6 around 4: 24 between the clusters and 4 within, so F = 24 / (4 / 4).
    model = fit_linear_model(pd.Series([1.0, 2, 3, 5, 6, 7, np.nan]), pd.DataFrame({"cluster": [1, 1, 1, 2, 2, 2, 2]}))
    assert model.tests[["df", "sum_of_squares"]].to_numpy() == pytest.approx(np.array([[1, 24], [4, 4]]))
    assert (model.tests["F"][0], model.r_squared, model.rows) == pytest.approx((24, 24 / 28, 6))
    assert model.cluster_means["adjusted_mean"].tolist() == pytest.approx([2, 6])
    margin = 2.776445 * math.sqrt(1 + 1 / 3)
    assert model.predictions.iloc[6].tolist() == pytest.approx([6, 6 - margin, 6 + margin])


@pytest.mark.parametrize("interactions", ["all", "covariates", "none"])
def test_adjusted_means_weight_categories_by_their_observed_shares(interactions):
    generator = np.random.default_rng(0)
    table = pd.DataFrame({"sex": generator.choice(["F", "M"], 3000, p=[0.8, 0.2]), "cluster": np.arange(3000) % 2})
    table["age"] = generator.normal(70, 9, 3000) + 5 * (table["sex"] == "F")
    table.loc[:3, "sex"] = "Unknown"
    outcome = table["cluster"] + (table["sex"] == "F") * table["age"] / 10 + generator.normal(size=3000)
    means = fit_linear_model(outcome, table, interactions).cluster_means
    terms = {"all": "(sex + age + cluster) ** 2", "covariates": "sex * age + cluster", "none": "sex + age + cluster"}
    fit = ols(f"outcome ~ {terms[interactions]}", table.assign(outcome=outcome)).fit()
    expected = [fit.predict(table.assign(cluster=cluster)).mean() for cluster in (0, 1)]
    assert means["adjusted_mean"].tolist() == pytest.approx(expected)
    assert (means["high"] - means["low"]).max() < 0.12  # 2 x 1.96 / sqrt(1500) = 0.10


def test_type_iii_tests_match_the_formula_interface_on_unbalanced_data():
    generator = np.random.default_rng(1)
    table = pd.DataFrame({"age": generator.normal(70, 9, 90), "sex": generator.choice(["F", "M"], 90, p=[0.7, 0.3])})
    table["cluster"] = generator.choice([1, 2, 3], 90, p=[0.5, 0.3, 0.2])
    y = table["age"] * table["cluster"] + generator.normal(0, 30, 90)
    formula = "y ~ (center(age) + C(sex, Sum) + C(cluster, Sum)) ** 2"
    expected = anova_lm(ols(formula, table.assign(y=y)).fit(), typ=3)["sum_sq"][1:]
    assert sorted(fit_linear_model(y, table).tests["sum_of_squares"]) == pytest.approx(sorted(expected))
    assert fit_linear_model(y, table, "covariates").tests["term"].tolist()[3:] == ["age x sex", "residual"]


def test_inestimable_terms_are_excluded_or_rejected():
    table = pd.DataFrame({"sex": list("FFFFFFMM"), "cluster": [1, 1, 1, 1, 2, 2, 2, 2]})
    y = pd.Series([1.0, 2, 3, 4, 3, 5, 8, 9])
    assert fit_linear_model(y, table).excluded_terms == ["sex x cluster"]
    with pytest.raises(NotesiftError, match="effect of months"):
        fit_linear_model(y, pd.DataFrame({"years": y**2, "months": 12 * y**2}))


def test_cochran_armitage_with_reference_values():
    # 2, 5 and 8 of 10: T = 8 - 2, and its variance is 0.5 x 0.5 x 20.
    events = pd.Series([float(index < up) for up in (2, 5, 8) for index in range(10)] + [np.nan])
    ranks = pd.Series([*np.repeat([1, 2, 3], 10), 3])
    assert compute_cochran_armitage(events, ranks) == pytest.approx((6 / 5**0.5, 0.00729), abs=1e-5)


def test_changes_and_densities_by_rank():
    change, ranks = pd.Series([-1, 0, 4, 5, np.nan, 2]), pd.Series([1, 1, 1, 1, 2, 2], name="rank")
    assert build_change_table(pd.DataFrame({"walking": change}), ranks).to_numpy().tolist() == [
        ["walking", 1, 1, 1, 2, 0.5, 2],
        ["walking", 2, 0, 0, 1, 1, 2],
    ]
    values = pd.Series(np.random.default_rng(0).normal(np.repeat([0, 5], 2000)))
    curves = estimate_densities(values, pd.Series(np.repeat([1, 2], 2000), name="rank"))
    peaks = curves.loc[curves.groupby("rank")["density"].idxmax()]
    assert peaks["value"].tolist() == pytest.approx([0, 5], abs=0.3)
    assert peaks["density"].tolist() == pytest.approx([0.4, 0.4], abs=0.04)


def test_invalid_options_are_rejected():
    with pytest.raises(NotesiftError, match="exactly the clusters 1 to 2"):
        run_comorbidity_study(TWO_CLUSTER_CODES, settings=ClusteringConfig(2), ranks={1: 1})
    with pytest.raises(NotesiftError, match="--keep-principal"):
        run_comorbidity_study(build_code_table(a="486", b="428.0"))
    with pytest.raises(NotesiftError, match="equal column counts; got 1 and 0"):
        RegressionConfig(before=["a"])
