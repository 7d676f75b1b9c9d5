"""`notesift cohort comorbidity`."""

from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import typer

from notesift.cli.cohort.options import Categorical, CodeColumns, Seed, parse_number_list, print_facts, print_summary
from notesift.cli.options import Encoding, OutputDirectory, Overwrite
from notesift.cli.printing import print_table

app = typer.Typer()


@app.command(
    epilog="Example: notesift cohort comorbidity claims.csv -o comorbidity --id-column visit_id --code-columns 'DX*'"
)
def comorbidity(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A table of codes, a MIMIC directory, or the output of label.")
    ],
    output: OutputDirectory,
    id_column: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The id to group codes by.", show_default="the patient")
    ] = None,
    code_columns: CodeColumns = None,
    clusters: Annotated[int, typer.Option(help="The number of clusters.")] = 7,
    method: Annotated[Literal["em", "hierarchical"], typer.Option(help="A normal mixture, or Ward's method.")] = "em",
    local_weight: Annotated[
        Literal["log", "binary"], typer.Option(help="The weighting of a patient's repeated codes.")
    ] = "log",
    term_weight: Annotated[
        Literal["entropy", "normal"], typer.Option(help="The down-weighting of frequent codes.")
    ] = "entropy",
    dimensions: Annotated[int, typer.Option(help="The dimensions that the SVD keeps.")] = 20,
    stem: Annotated[bool, typer.Option(help="Truncate codes to their three-digit category.")] = True,
    keep_principal: Annotated[bool, typer.Option("--keep-principal", help="Use the principal diagnosis too.")] = False,
    clustering: Annotated[
        Path | None, typer.Option(help="Assign patients to the clusters of an earlier run.", metavar="DIRECTORY")
    ] = None,
    ranks: Annotated[
        Path | None, typer.Option(help="A table of each cluster and its severity rank.", metavar="FILE")
    ] = None,
    outcome: Annotated[str | None, typer.Option(help="The numeric outcome to model.", metavar="COLUMN")] = None,
    covariates: Annotated[
        list[str] | None, typer.Option(help="Its other predictors, as a,b,c.", metavar="COLUMNS")
    ] = None,
    categorical: Categorical = None,
    interactions: Annotated[
        Literal["all", "covariates", "none"],
        typer.Option(help="Which pairs interact: covariates leaves the cluster out."),
    ] = "all",
    sensitivity: Annotated[
        str, typer.Option(help="Other numbers of clusters to try.", metavar="NUMBERS")
    ] = "4,6,7,8,10",
    before: Annotated[
        list[str] | None, typer.Option(help="Measures at the start, as a,b,c.", metavar="COLUMNS")
    ] = None,
    after: Annotated[list[str] | None, typer.Option(help="The same measures at the end.", metavar="COLUMNS")] = None,
    data: Annotated[
        list[Path] | None,
        typer.Option(help="A table or label output with such columns, by id. Repeat for more.", metavar="FILE"),
    ] = None,
    seed: Seed = 0,
    encoding: Encoding = "utf-8",
    overwrite: Overwrite = False,
) -> None:
    """Cluster patients by their diagnoses, and model an outcome."""
    from notesift.studies.comorbidity.api import comorbidity
    from notesift.studies.comorbidity.report import FORMATS, HEADINGS, format_clusters, format_sensitivity

    result = comorbidity(
        file,
        output,
        id_column=id_column,
        code_columns=code_columns or (),
        clusters=clusters,
        method=method,
        local_weight=local_weight,
        term_weight=term_weight,
        dimensions=dimensions,
        stem=stem,
        keep_principal=keep_principal,
        seed=seed,
        clustering=clustering,
        ranks=ranks,
        data=data or (),
        outcome=outcome,
        covariates=covariates or (),
        categorical=categorical or (),
        interactions=interactions,
        sensitivity=[int(count) for count in parse_number_list(sensitivity, "--sensitivity", "4,6,8")],
        before=before or (),
        after=after or (),
        encoding=encoding,
        overwrite=overwrite,
    )
    print_facts(result.facts)
    print_results = partial(print_table, formats=FORMATS, headings=HEADINGS)
    print_results(format_clusters(result, code_count=2), "Clusters")
    if result.model and result.sensitivity is not None:
        print_results(result.model.tests, f"Type III tests for {outcome}")
        sensitivity_table = result.sensitivity[["clusters", "r_squared", "adjusted_r_squared", "aic", "p cluster"]]
        print_results(format_sensitivity(sensitivity_table), "With other numbers of clusters")
    if result.changes is not None:
        total_changes = result.changes[result.changes["measure"] == result.changes["measure"].iloc[-1]]
        print_results(total_changes, "Before and after")
    if result.trend_tests is not None:
        print_results(result.trend_tests, "Cochran-Armitage tests of a trend with rank")
    print_summary(result.remarks, output)
