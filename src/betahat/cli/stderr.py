"""What a command says beside its output: refusals, warnings and notes."""

import sys

from betahat.messages import for_shell
from betahat.terminal import visible_lines

signals: list[int] = []
"""Those that the process has received. After one, nothing more is said."""


def say(*messages: str, lead: str = "") -> None:
    """Print each on standard error, in the shell's wording."""
    for message in () if signals else messages:
        print(f"betahat: {lead}{visible_lines(for_shell(message))}", file=sys.stderr)
