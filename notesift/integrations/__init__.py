"""The spaCy components and the scikit-learn estimator."""
