"""The library's messages name options as Python spells them. Here they become the command's flags."""

import re

_NAMES = "vcov|cluster|weight_kind|window|min_rows|panel|by"
_BARE = r"(?<![\w'`-])"  # not within a column's name
_OPTION = re.compile(rf"{_BARE}({_NAMES})=('[\w.]+'(?: or '\w+')*|(?=[,.]))")
_KEYWORD = re.compile(
    rf"{_BARE}(?:weight_kind|vcov)(?= must)|(?<=needs )(?:cluster|time|weights)(?=:)|(?<=Set )min_rows"
)
_FILE_OPTION = re.compile(r"File\(\.\.\., \w+=.*?\) or (?=--)")
_CALLS = {
    "use ols_many (or --many)": "use --many",
    "with ols_many": "with --many",
    "For ols_by,": "With --by,",
    "ols_by takes": "--by takes",
    "rolling takes": "--window takes",
    "min_rows must": "--min-rows must",
    "call ols on each set of rows": "fit each set of rows alone",
    "use fits[group].with_vcov(...)": "fit its rows alone",
    "Use with_vcov('iid') first": "Fit it with --vcov iid",
    "nobs in glance(), and fits[name].notes": "nobs in --results glance, and fit one alone for its notes",
}


def with_flags(message: str) -> str:
    """Respell an error, a warning, a note or a test's reading."""
    for call, flag in _CALLS.items():
        message = message.replace(call, flag)
    message = _OPTION.sub(lambda found: " ".join([_flag(found[1]), *found[2].replace("'", "").split()]), message)
    return _FILE_OPTION.sub("", _KEYWORD.sub(lambda found: _flag(found[0]), message))


def _flag(keyword: str) -> str:
    return f"--{keyword.replace('_', '-')}"
