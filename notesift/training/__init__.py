"""Features, estimators and model directories."""
