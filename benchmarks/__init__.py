"""Races betahat against its peers. Run `python -m benchmarks --help`."""
