"""What a formula says, once it has been read."""

from dataclasses import dataclass, field

from betahat.formula.expressions import Expression, columns_of


@dataclass(frozen=True, slots=True)
class Factor:
    """A column, or a function of columns. Within one formula its name identifies it."""

    name: str
    expression: Expression = field(hash=False)

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return columns_of(self.expression)


@dataclass(frozen=True, slots=True)
class Term:
    """A product of distinct factors."""

    factors: tuple[Factor, ...]

    @property
    def name(self) -> str:
        return ":".join(factor.name for factor in self.factors)


@dataclass(frozen=True, slots=True)
class Formula:
    """`responses ~ terms | fixed_effects | endogenous ~ instruments`.

    Terms are ordered by their number of factors, then as written, and leave out the intercept. `intercept`
    is as written, also beside fixed effects. A fixed effect is the columns whose combinations are its levels.
    """

    text: str
    responses: tuple[Factor, ...]
    intercept: bool
    terms: tuple[Term, ...]
    offsets: tuple[Factor, ...] = ()
    fixed_effects: tuple[tuple[str, ...], ...] = ()
    endogenous: tuple[Term, ...] = ()
    instruments: tuple[Term, ...] = ()
