"""A saved model's covariance."""

from typing import Any

from betahat.inference.sandwich.covariance import Covariance
from betahat.models.saving.values import read_plain, write_plain


def write_covariance(covariance: Covariance) -> Any:
    return write_plain(covariance)


def read_covariance(stored: Any) -> Covariance:
    found: Covariance = read_plain(Covariance, stored)
    return found
