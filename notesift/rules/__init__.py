"""The rule schema and engine, keyword models, and a subpackage for each built-in task."""
