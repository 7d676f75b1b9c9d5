"""HTML pages and plots, from plain tables."""
