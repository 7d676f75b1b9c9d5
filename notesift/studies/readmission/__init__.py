"""Readmission: its rate, the paths of procedures that patients follow, and the clusters of patients that differ."""

from notesift.studies.readmission.analysis import ReadmissionStudy, run_readmission_study
from notesift.studies.readmission.config import ReadmissionConfig

__all__ = ["ReadmissionConfig", "ReadmissionStudy", "run_readmission_study"]
