"""Dataclasses for the values that are made anew in every fit, or for every batch."""

from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

Class = TypeVar("Class")


@dataclass_transform(frozen_default=True, eq_default=False, field_specifiers=(field,))
def frozen(cls: type[Class]) -> type[Class]:
    """Make a dataclass that is equal only to itself, and that mypy keeps from being changed.

    One that is frozen at run time takes four times as long to make, which comes to a tenth of a small fit.
    """
    return dataclass(eq=False)(cls)
