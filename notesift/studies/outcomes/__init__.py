"""Predict a binary outcome with four kinds of model, and compare them on patients that they have not seen."""

from notesift.studies.outcomes.analysis import OutcomeStudy, run_outcome_study
from notesift.studies.outcomes.censoring import compute_outcome_at_horizon

__all__ = ["OutcomeStudy", "compute_outcome_at_horizon", "run_outcome_study"]
