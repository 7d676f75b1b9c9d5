"""Splits, metrics, threshold selection and model comparison, as functions of score tables."""
