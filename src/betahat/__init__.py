"""Ordinary least squares: accurate, fast, complete, and never silently wrong."""
