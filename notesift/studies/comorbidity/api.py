"""`notesift.comorbidity`: read the inputs, run the comorbidity study, and write its report."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path

import pandas as pd

from notesift.corpora.columns import find_column, get_candidate_names, require_column, split_option_values
from notesift.corpora.numbers import parse_numbers
from notesift.corpora.tables import read_table
from notesift.errors import NotesiftError
from notesift.studies.comorbidity import (
    Clustering,
    ClusteringConfig,
    ComorbidityStudy,
    RegressionConfig,
    run_comorbidity_study,
)
from notesift.studies.comorbidity.config import Interactions, LocalWeight, Method, TermWeight
from notesift.studies.comorbidity.report import build_comorbidity_page
from notesift.studies.inputs.admissions import ADMISSION_ID_COLUMNS, PERSON_COLUMNS, find_diagnoses_file
from notesift.studies.inputs.code_tables import Codes, read_codes
from notesift.studies.inputs.code_versions import (
    get_code_category,
    is_icd9,
    is_icd10,
    translate_diagnoses,
    unify_versions,
)
from notesift.studies.inputs.predictors import check_categorical
from notesift.studies.inputs.variables import SEGMENT, collect_variables, read_variable_table
from notesift.studies.output import StudyDirectory, Table, format_count_warnings

_ID_COLUMNS = (*PERSON_COLUMNS, *ADMISSION_ID_COLUMNS, "note_id", "id")


def comorbidity(
    codes: Table,
    output: str | Path | None = None,
    *,
    id_column: str | None = None,
    code_columns: str | Sequence[str] = (),
    clusters: int = 7,
    method: Method = "em",
    local_weight: LocalWeight = "log",
    term_weight: TermWeight = "entropy",
    dimensions: int = 20,
    stem: bool = True,
    keep_principal: bool = False,
    seed: int = 0,
    clustering: str | Path | Clustering | None = None,
    ranks: Table | Mapping[int, int] | None = None,
    data: Table | Sequence[Table] = (),
    outcome: str | None = None,
    covariates: str | Sequence[str] = (),
    categorical: str | Sequence[str] = (),
    interactions: Interactions = "all",
    sensitivity: Sequence[int] = (4, 6, 7, 8, 10),
    before: str | Sequence[str] = (),
    after: str | Sequence[str] = (),
    encoding: str = "utf-8",
    overwrite: bool = False,
) -> ComorbidityStudy:
    """Cluster patients by diagnosis codes, and model an outcome on the clusters (`notesift cohort comorbidity`).

    Lists of columns can be comma-separated strings.

    Args:
        codes: A file or DataFrame of ICD-9-CM or ICD-10-CM codes or `label` output, or a directory of MIMIC tables.
        output: The directory for the report, tables and `clustering.json`. If None, nothing is written.
        id_column: The column to group codes by. By default, the patient id, or else the admission or note id.
        code_columns: The diagnosis columns; `*` and `?` are wildcards. By default, detected by name.
        clusters: The number of clusters, from 2 to 50.
        method: "em" for a Gaussian mixture, or "hierarchical" for Ward's method.
        local_weight: The weight of a code's count within a patient: "log" or "binary".
        term_weight: The global weight of a code: "entropy" or "normal" (inverse L2 norm).
        dimensions: The number of SVD dimensions, from 2 to 200.
        stem: Truncate codes to their three-digit category.
        keep_principal: Include the principal diagnosis.
        seed: The random seed for the SVD, the sampling and EM.
        clustering: A fitted clustering to apply, or its output directory or JSON file. It fixes the options from
            `clusters` to `seed`.
        ranks: Each cluster's severity rank: a mapping, or a table with `cluster` and `rank` columns.
        data: Tables or `label` output with the variables, joined by id. Other variables are read from `codes`.
        outcome: The numeric or binary column to model.
        covariates: The predictors of `outcome` other than the cluster.
        categorical: Numeric covariates to treat as categories.
        interactions: The pairwise interactions: "all", "covariates" (none with the cluster) or "none".
        sensitivity: The cluster counts to refit the model with.
        before: The columns of baseline measurements.
        after: The columns of final measurements, in the order of `before`.
        encoding: The text encoding of the input files.
        overwrite: Replace existing results in `output`.

    Returns:
        The clustering and assignments, with the linear model, changes and trend tests where requested.

    Raises:
        NotesiftError: If an option or an input is invalid.
    """
    settings = ClusteringConfig(clusters, method, local_weight, term_weight, dimensions, stem, keep_principal, seed)
    covariates, categorical, before, after = map(split_option_values, (covariates, categorical, before, after))
    regression = RegressionConfig(outcome, covariates, interactions, before, after, sensitivity)
    check_categorical(categorical, covariates, "--covariates")
    sources = [data] if isinstance(data, str | Path | pd.DataFrame) else list(data)
    output_directory = (
        None if output is None else StudyDirectory(output, [codes, *sources, clustering, ranks], overwrite)
    )
    codes, saved_clustering = find_diagnoses_file(codes), _load_clustering(clustering, settings)
    cluster_ranks, ranked_codes = (
        _read_ranks(ranks, encoding) if isinstance(ranks, str | Path | pd.DataFrame) else (ranks, {})
    )

    id_names, patterns = get_candidate_names(id_column, _ID_COLUMNS), split_option_values(code_columns)
    code_table, inline_variables = read_codes(
        codes, id_names, patterns=patterns, extra_columns=[*regression.variables, SEGMENT], encoding=encoding
    )
    code_table, variables = _match_code_version(code_table.exclude_outcome(outcome), saved_clustering), None
    if regression.variables:
        names = [code_table.id_column]
        tables = [read_variable_table(s, names, regression.variables, encoding) for s in sources]
        tables.append(
            read_variable_table(codes, names, regression.variables, encoding)
            if inline_variables is None
            else inline_variables
        )
        ids = code_table.table["id"].cat.categories
        variables = collect_variables(
            tables,
            ids,
            code_table.id_column,
            regression.variables,
            numeric=regression.numeric_variables,
            categorical=categorical,
        )
        del tables
    del inline_variables

    result = run_comorbidity_study(
        code_table.table,
        variables,
        settings=settings,
        regression=regression,
        clustering=saved_clustering,
        ranks=cluster_ranks,
    )
    _check_ranked_clusters(ranked_codes, result)
    has_name_conflict = code_table.id_column in result.assignments
    result = replace(
        result,
        assignments=result.assignments.rename(columns={"id": "id" if has_name_conflict else code_table.id_column}),
        remarks=[*_collect_input_warnings(code_table, result.clustering), *result.remarks],
    )
    if output_directory:
        record = asdict(result.clustering.settings) | asdict(regression)
        record |= {"id_column": code_table.id_column, "code_columns": patterns, "categorical": categorical}
        page = build_comorbidity_page(result, regression, variables, record, assigned=saved_clustering is not None)
        result_tables = _build_tables(result, variables, regression) | {"code_translations": code_table.translations}
        output_directory.write_results(page, result_tables, record, {"clustering": result.clustering.to_json()})
    return result


def _read_ranks(source: str | Path | pd.DataFrame, encoding: str = "utf-8") -> tuple[dict[int, int], Mapping[int, str]]:
    """Return each cluster's `rank`, and its `codes` at the time of ranking if the table has that column."""
    table = read_table(source, encoding=encoding, only=("cluster", "rank", "codes"))
    name = table.attrs["source"]
    clusters, ranks = (
        parse_numbers(table[require_column(table.attrs["columns"], column, source=name)], source=name)
        for column in ("cluster", "rank")
    )
    if not ((clusters % 1 == 0) & (ranks % 1 == 0) & (ranks.abs() < 1e9)).all() or clusters.duplicated().any():
        raise NotesiftError(f"{name} must list each cluster once, with an integer rank.")
    numbers, codes = list(map(int, clusters)), find_column(table.columns, "codes")
    ranked_codes = dict(zip(numbers, table[codes], strict=True)) if codes else {}
    return dict(zip(numbers, map(int, ranks), strict=True)), ranked_codes


def _load_clustering(source: str | Path | Clustering | None, settings: ClusteringConfig) -> Clustering | None:
    if source is None:
        return None
    if not isinstance(source, Clustering):
        path = Path(source, "clustering.json") if Path(source).is_dir() else Path(source)
        try:
            document = json.loads(path.read_bytes())
        except ValueError:
            document = None
        source = Clustering.from_json(document, path)
    for name, value in asdict(settings).items():
        if value not in (getattr(ClusteringConfig(), name), getattr(source.settings, name)):
            raise NotesiftError(
                f"{name}={value!r} conflicts with the saved clustering's {getattr(source.settings, name)!r}. Omit it."
            )
    return source


def _check_ranked_clusters(ranked_codes: Mapping[int, str], result: ComorbidityStudy) -> None:
    for number, codes in zip(result.clustering.numbers, result.clustering.descriptions, strict=True):
        if "".join(ranked_codes.get(number, codes).split()) not in ("", "".join(codes.split())):
            raise NotesiftError(
                f"The ranks belong to a different clustering: cluster {number} now has the codes {codes}. "
                "Name the run that was ranked with --clustering."
            )


def _match_code_version(codes: Codes, saved_clustering: Clustering | None) -> Codes:
    """Return `codes` in one ICD version: that of `saved_clustering`, if there is one."""
    terms = saved_clustering.projection.terms if saved_clustering else ()
    if any(map(is_icd9, terms)):
        return translate_diagnoses(codes)
    if any(map(is_icd10, terms)) and any(map(is_icd9, codes.table["code"].cat.categories)):
        raise NotesiftError(
            "The saved clustering was fitted on ICD-10-CM codes only, and these codes include ICD-9-CM. "
            "Fit a clustering on a table that has both versions."
        )
    return unify_versions(codes)


def _collect_input_warnings(codes: Codes, clustering: Clustering) -> list[str]:
    settings = clustering.settings
    if settings.keep_principal:
        principal = "The principal diagnosis is kept."
    elif codes.principal_column:
        principal = f"The principal diagnosis, identified by {codes.principal_column}, is left out."
    else:
        principal = "No column identifies the principal diagnosis, so every code is kept."
    code_counts = codes.table["code"][settings.keep_principal | ~codes.table["principal"]].value_counts()
    terms = pd.Index([get_code_category(code) if settings.stem else code for code in code_counts.index])
    unknown_count = code_counts[~terms.isin(clustering.projection.terms)].sum()
    counts = {"Codes that are not in the saved clustering's vocabulary, ignored": unknown_count}
    return [f"Each {codes.id_column} is one document. {principal}", *codes.remarks, *format_count_warnings(counts)]


def _build_tables(
    result: ComorbidityStudy, variables: pd.DataFrame | None, regression: RegressionConfig
) -> dict[str, pd.DataFrame | None]:
    tables = {
        "assignments": result.assignments,
        "clusters": result.clusters,
        "cluster_codes": result.clustering.discriminative_codes,
        "sensitivity": result.sensitivity,
        "changes": result.changes,
        "trend_tests": result.trend_tests,
        "densities": result.densities,
    }
    if (model := result.model) and variables is not None:
        predictions = (
            variables[[regression.outcome]].set_axis(["observed"], axis="columns").join(model.predictions, how="inner")
        )
        tables |= {"model_tests": model.tests, "coefficients": model.coefficients, "cluster_means": model.cluster_means}
        tables["predictions"] = predictions.rename_axis(result.assignments.columns[0]).reset_index()
    return tables
