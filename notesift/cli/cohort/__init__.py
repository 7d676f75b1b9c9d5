"""`notesift cohort`: a module for each study."""

import typer

from notesift.cli.cohort import comorbidity, outcomes, readmission, signals, trends

_STUDIES = (comorbidity.app, readmission.app, outcomes.app, trends.app, signals.app)

_cohort = typer.Typer(
    help="Run a study on patients' codes, labels or notes.",
    epilog="Example: notesift cohort readmission mimic -o readmission --ccs ccs",
    no_args_is_help=True,
)
for _study in _STUDIES:
    _cohort.add_typer(_study)

app = typer.Typer()
app.add_typer(_cohort, name="cohort")
