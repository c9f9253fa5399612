"""The methods of `Fit`, by topic. Each delegates."""
