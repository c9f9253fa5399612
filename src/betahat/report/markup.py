"""Keeping users' text as text in each medium."""

import html

from betahat.terminal import visible


def html_text(text: str) -> str:
    return html.escape(visible(text))
