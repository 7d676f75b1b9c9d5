"""The HTML report and the terminal tables of an outcome study."""

import textwrap
from collections.abc import Mapping

import pandas as pd
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure

from notesift.reports.figures import COLOURS, GREY, apply_style, create_panels
from notesift.reports.ratio_plots import format_interval_column, plot_forest
from notesift.reports.score_plots import plot_unit_curves
from notesift.reports.wording import Sentence, add_titles
from notesift.studies.outcomes import OutcomeStudy
from notesift.studies.output import StudyDirectory, create_study_page
from notesift.studies.titles import MAX_TITLE_LENGTH, collect_column_titles

FORMATS = {"ks": ".3f", "brier": ".3f"}
HEADINGS = {
    "auc": "AUC (95% interval)",
    "gap": "AUC minus the champion's",
    "odds_ratio": "odds ratio (95% interval)",
    "missing": "missing values",
}
_METRIC_DEFINITIONS = (
    "AUC is the probability that a row with the outcome gets a higher risk than a row without it; 0.5 is chance. "
    "The Kolmogorov-Smirnov (KS) distance is the largest gap between those two groups' distributions of risk. "
    "The Brier score is the mean squared error of the risks; lower is better. "
    "The champion has the highest AUC. It was selected on the same rows, so its metrics are slightly optimistic."
)
_METHOD: dict[str, Sentence] = {
    "outcome": "The outcome is {}.",
    "predictors": "The predictors are {}.",
    "patient_column": "Rows with the same {} are one patient, and are never split between training and validation.",
    "validation_share": lambda share: f"{share:.0%} of the patients were held out for validation." if share else "",
    "folds": "Each risk was predicted out of fold, by {}-fold cross-validation.",
    "hidden": "The models are logistic regression, a decision tree, a neural network with {} hidden nodes, and "
    "gradient boosting. Their hyperparameters were tuned on the training rows.",
    "seed": "The random seed is {}.",
}
_MAX_PLOTTED = 25


def get_headline_counts(study: OutcomeStudy) -> dict[str, int]:
    names = {"rows": "Rows", "patients": "Patients", "with_outcome": "With the outcome", "validation_rows": "Validated"}
    return {title: study.counts[name] for name, title in names.items()}


def format_models(study: OutcomeStudy) -> pd.DataFrame:
    table = format_interval_column(study.models, "auc", spec=".3f")
    gaps = [f"{row.gap:+.3f} ({row.gap_low:+.3f} to {row.gap_high:+.3f})" for row in table.itertuples()]
    table["gap"] = pd.Series(gaps).where(table["model"] != study.champion, "champion")
    return table[["model", "auc", "gap", "ks", "ks_p", "brier"]]


def write_report(
    output_directory: StudyDirectory,
    study: OutcomeStudy,
    settings: dict[str, object],
    translations: pd.DataFrame | None,
) -> None:
    folds, share = settings["folds"], settings["validation_share"]
    validation_description = (
        f"by {folds}-fold cross-validation" if folds else f"on the {share:.0%} of patients that were held out"
    )
    page = create_study_page(
        "Outcome models", get_headline_counts(study), study.remarks, f"The outcome is {settings['outcome']}."
    )
    page.add_heading("Models").add_callout(study.verdict)
    page.add_table(
        format_models(study),
        f"Measured {validation_description}, with 95% intervals.",
        formats=FORMATS,
        headings=HEADINGS,
    )
    page.add_text(_METRIC_DEFINITIONS)
    for table, x, y, marker, caption in (
        (study.roc, "false_positive_rate", "true_positive_rate", "", "ROC curves."),
        (study.calibration, "predicted", "observed", "o", "Calibration: risk in groups of about equal size."),
    ):
        curves = {str(model): (rows[x], rows[y]) for model, rows in table.groupby("model", sort=False)}
        page.add_figure(
            plot_unit_curves(curves, x.replace("_", " ").capitalize(), y.replace("_", " ").capitalize(), marker),
            caption,
        )

    page.add_heading("Odds ratios").add_text(
        "From a logistic regression on all rows. Each is adjusted for all the others."
    )
    titles = collect_column_titles(study.predictors["predictor"])
    is_indicator = study.odds_ratios["predictor"].isin(titles) & (study.odds_ratios["comparison"] == "per unit")
    comparisons = study.odds_ratios["comparison"].mask(is_indicator, "present against absent")
    ratios = add_titles(study.odds_ratios.assign(comparison=comparisons), titles, "predictor", MAX_TITLE_LENGTH)
    if len(plotted_ratios := ratios.dropna().nsmallest(_MAX_PLOTTED, "p").sort_index()):
        names = (
            (plotted_ratios["predictor"] + " " + plotted_ratios["level"]).str.strip()
            + ", "
            + plotted_ratios["comparison"]
        )
        caption = f"Up to {_MAX_PLOTTED} terms with the smallest p-values. Those in colour have p below 0.05."
        page.add_figure(plot_forest(plotted_ratios, names, plotted_ratios["p"] < 0.05), caption)
    formatted_ratios = format_interval_column(ratios).drop(
        columns=["low", "high"] + ["note"] * bool((ratios["note"] == "").all())
    )
    page.add_table(formatted_ratios, headings=HEADINGS)
    page.add_heading("The tree").add_figure(
        plot_tree(study.tree, titles),
        f"The pruned tree, with each node's risk and row count among {'all' if folds else 'the training'} rows.",
    )
    page.add_heading("Predictors").add_table(add_titles(study.predictors, titles, "predictor"), headings=HEADINGS)
    page.add_method(settings | {"validation_share": None if folds else share}, _METHOD)
    names = ("models", "odds_ratios", "tree", "predictors", "predictions", "roc", "calibration")
    tables = {name: getattr(study, name) for name in names}
    output_directory.write_results(page, tables | {"code_translations": translations}, settings)


@apply_style
def plot_tree(nodes: pd.DataFrame, titles: Mapping[str, str]) -> Figure:
    """Plot the output of `tabulate_tree_nodes`, with the root on the left."""
    y_positions = nodes["leaf"].cumsum().where(nodes["leaf"])
    for node in nodes.index[~nodes["leaf"]][::-1]:
        y_positions[node] = y_positions[nodes["parent"] == node].mean()
    levels, leaves = nodes["depth"].max() + 1, nodes["leaf"].sum()
    figure, (axes,) = create_panels(size=(2.0 * levels, 0.3 + 0.62 * leaves))
    for node in nodes.itertuples():
        x, y = node.depth, y_positions[node.Index]
        if node.parent >= 0:
            start = y_positions[node.parent]
            axes.plot([x - 1, x - 0.5, x - 0.5, x], [start, start, y, y], color=GREY, linewidth=0.8)
        name, _, comparison = node.condition.partition(" ")
        if name in titles:
            name = textwrap.shorten(f"{name} {titles[name]}", 36, placeholder="...")
            comparison = {"<= 0.5": "absent", "> 0.5": "present"}.get(comparison, comparison)
        condition = textwrap.fill(f"{name} {comparison}", 24, max_lines=3, placeholder=" ...")
        shade = 0.55 * node.risk / max(nodes["risk"].max(), 1e-9)
        colour = [1 - shade * (1 - part) for part in to_rgba(COLOURS[1])]
        box = {"boxstyle": "round,pad=0.3", "facecolor": colour, "edgecolor": "#333333" if node.leaf else "none"}
        text = f"{condition}\n{node.risk:.1%} of {node.rows:,}"
        axes.text(x, y, text, ha="center", va="center", fontsize=9, bbox=box)
    axes.set(xlim=(-0.5, levels - 0.5), ylim=(leaves + 0.5, 0.5))
    axes.axis("off")
    return figure
