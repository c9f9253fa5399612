"""The bundled example data."""

from pathlib import Path


def example_path() -> Path:
    """Return the path of a CSV of 344 Palmer penguins (CC0; the README beside it gives the credit).

    Columns: species, island, bill_length_mm, bill_depth_mm, flipper_length_mm, body_mass_g, sex, year.
    """
    return Path(__file__).with_name("data") / "penguins.csv"
