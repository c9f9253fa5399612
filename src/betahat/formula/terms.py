"""What a formula says, once it has been read."""

from dataclasses import dataclass, field, replace

from betahat.formula.expressions import Call, Expression, Name, columns_of, leaves, spell
from betahat.formula.syntax import right_side


@dataclass(frozen=True, slots=True)
class Factor:
    """A column, or a function of columns. Within one formula its name identifies it."""

    name: str
    expression: Expression = field(hash=False)

    @property
    def columns(self) -> tuple[str, ...]:
        """The data columns that it reads."""
        return columns_of(self.expression)

    @property
    def function(self) -> str | None:
        """The plain name of its outermost function, if it is a call."""
        return self.expression.function if isinstance(self.expression, Call) else None

    @property
    def has_reference(self) -> bool:
        """Whether `ref=` was chosen for it."""
        return isinstance(self.expression, Call) and "ref" in dict(self.expression.options)

    @property
    def text(self) -> str:
        """Its name as a formula spells it."""
        return spell(self.expression) if self.expression == Name(self.name) else self.name


@dataclass(frozen=True, slots=True)
class Term:
    """A product of distinct factors."""

    factors: tuple[Factor, ...]

    @property
    def name(self) -> str:
        """The factors' names, joined by colons."""
        return ":".join(factor.name for factor in self.factors)


@dataclass(frozen=True, slots=True)
class Effect:
    """An absorbed effect. Each combination of the `parts`' labels has its own intercept, slopes, or both."""

    parts: tuple[Name, ...]
    slopes: tuple[Factor, ...] = ()
    intercept: bool = True

    @property
    def columns(self) -> tuple[str, ...]:
        """The names of the columns of labels."""
        return tuple(part.name for part in self.parts)

    @property
    def grouping(self) -> str:
        """The name without the slopes: `a^b`."""
        return "^".join(self.columns)

    @property
    def name(self) -> str:
        """`a^b`, `id[x, z]`, or `id[[x]]`."""
        slopes = ", ".join(slope.name for slope in self.slopes)
        return self.grouping + ("" if not slopes else f"[{slopes}]" if self.intercept else f"[[{slopes}]]")


@dataclass(frozen=True, slots=True)
class Formula:
    """`responses ~ terms | effects | endogenous ~ instruments`.

    Terms are ordered by their number of factors, then as written, and leave out the intercept. `intercept`
    is as written, also beside fixed effects. No two effects have the same columns.
    """

    text: str
    responses: tuple[Factor, ...]
    intercept: bool
    terms: tuple[Term, ...]
    offsets: tuple[Factor, ...] = ()
    effects: tuple[Effect, ...] = ()
    endogenous: tuple[Term, ...] = ()
    instruments: tuple[Term, ...] = ()

    def for_response(self, index: int) -> "Formula":
        """Return the formula of one of the responses. A `.` in its text keeps the terms that it has here."""
        if len(self.responses) == 1:
            return self
        response = self.responses[index]
        return replace(self, text=f"{response.text} {right_side(self.text)}", responses=(response,))

    @property
    def absorbs_constant(self) -> bool:
        """Whether some effect has intercepts, which take the place of the model's own."""
        return any(effect.intercept for effect in self.effects)

    @property
    def slopes(self) -> tuple[Factor, ...]:
        """The variables that have absorbed slopes."""
        return tuple(dict.fromkeys(slope for effect in self.effects for slope in effect.slopes))

    @property
    def factors(self) -> tuple[Factor, ...]:
        """Every factor of every part, each once."""
        terms = self.terms + self.endogenous + self.instruments
        right = (factor for term in terms for factor in term.factors)
        return tuple(dict.fromkeys((*self.responses, *right, *self.offsets, *self.slopes)))

    @property
    def leaves(self) -> tuple[Name, ...]:
        """Every column that it reads, lagged or not, each once."""
        found = [leaf for factor in self.factors for leaf in leaves(factor.expression)]
        return tuple(dict.fromkeys(found + [part for effect in self.effects for part in effect.parts]))
