"""The coder that `icd9` and `icd10` share, and the rule files that both include."""
