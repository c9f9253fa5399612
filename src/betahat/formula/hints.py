"""Our spelling of what other programs' users write. A hint means the same model as the habit did."""

import re
from collections.abc import Sequence

from betahat.errors import FormulaError
from betahat.formula.expressions import Name, spell
from betahat.formula.terms import Formula

INSTRUMENTS = "If the part after | is meant to list instruments, write y ~ x | d ~ z, where z instruments d."

_QUOTED = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'""")
_STATA = re.compile(r"(?<![\w.])((?:(?:[LFDS]\d*)+\.|(?:[ic]|i?b\d+)\.)+)([^\W\d][\w.]*)", re.IGNORECASE)


def respelling(text: str, names: Sequence[str]) -> str | None:
    """Explain text that failed, if it holds a column's name without the backticks it needs, or Stata's prefixes."""
    bare = _QUOTED.sub(lambda quoted: "`" * len(quoted[0]), text)
    odd = (name for name in names if name in bare and spell(Name(name)) != name and re.search(r"[^\W\d]", name))
    for name in sorted(odd, key=len, reverse=True):
        if re.search(rf"(?<![\w.]){re.escape(name)}(?![\w.])", bare):
            return f"The column {name!r} needs backticks, or its name is read as several parts: write `{name}`."
    known = set(names)
    for found in _STATA.finditer(bare):
        if found[0] not in known and found[2] in known:
            return f"There is no column {found[0]!r}. For Stata's {found[0]}, write {_from_stata(found[1], found[2])}."
    return None


def _from_stata(prefixes: str, text: str) -> str:
    operators = re.findall(r"(i?b|[lfdsic])(\d*)", prefixes.lower())
    for letter, count in reversed(operators):
        if letter == "d":  # D2 is the difference of the difference, and S2 that over two periods
            times = min(int(count[:2] or 1), 9)
            text = f"{'d(' * times}{text}{')' * times}"
        elif letter in "lfs":
            text = f"{letter.replace('s', 'd')}({text}{f', {count}' if count else ''})"
    for letter, count in operators:
        if letter in ("i", "ib", "b"):
            return f"C({text}{f', ref={count}' if count else ''})"
    return text


def as_instruments(formula: Formula) -> str | None:
    """Return the formula with its effects as instruments, if it has the shape of ivreg's `y ~ x + d | x + z`."""
    terms = [":".join(factor.text for factor in term.factors) for term in formula.terms]
    listed = [spell(effect.parts[0]) for effect in formula.effects if effect.name == effect.columns[0]]
    if formula.endogenous or formula.offsets or not listed or len(listed) < len(formula.effects):
        return None
    shared = [term for term in terms if term in listed]
    endogenous, instruments = ([each for each in side if each not in shared] for side in (terms, listed))
    if not shared or not 0 < len(endogenous) <= len(instruments):
        return None
    responses = " + ".join(response.text for response in formula.responses)
    exogenous = " + ".join(shared if formula.intercept else ["0", *shared])
    return f"{responses} ~ {exogenous} | {' + '.join(endogenous)} ~ {' + '.join(instruments)}"


def check_instruments(formula: Formula) -> None:
    """Refuse a formula of ivreg's shape, which would absorb one of its own regressors."""
    regressors = {term.name for term in formula.terms}
    shared = [effect.name for effect in formula.effects if effect.name in regressors]
    if shared and (respelled := as_instruments(formula)):
        raise FormulaError(
            f"The part after | lists fixed effects, and {shared[0]!r} is a regressor too. If it lists instruments, "
            f"as in R's ivreg, write {respelled}. Otherwise take {shared[0]!r} out of one of the two parts."
        )
