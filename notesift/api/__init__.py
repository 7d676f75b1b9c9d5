"""The public functions: read files, run or fit models, pass on the tables, write the report."""
