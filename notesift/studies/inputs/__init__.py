"""Readers for the inputs of studies: admissions, codes, patient variables and affirmed concepts."""
