"""Showing users' text on a terminal, harmlessly."""

import re

# Controls, lone surrogates, line separators, and the marks that reverse the text after them.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\u2028-\u202e\u2066-\u2069]")


def visible(text: str) -> str:
    r"""Return the text on one line, with each character that a terminal would obey spelled out, such as \x1b."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], text)


def visible_lines(text: str) -> str:
    """As `visible`, keeping the breaks between lines."""
    return "\n".join(map(visible, text.split("\n")))
