"""Summaries, tables, plots and pages, drawn from plain tables."""
