"""Note labels aggregated by admission, patient or cohort window."""
