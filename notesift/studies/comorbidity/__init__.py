"""Clusters of patients by their diagnosis codes, and how an outcome differs between the clusters."""

from notesift.studies.comorbidity.analysis import ComorbidityStudy, run_comorbidity_study
from notesift.studies.comorbidity.clustering import Clustering
from notesift.studies.comorbidity.config import ClusteringConfig, RegressionConfig

__all__ = ["Clustering", "ClusteringConfig", "ComorbidityStudy", "RegressionConfig", "run_comorbidity_study"]
