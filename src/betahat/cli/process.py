"""The command as a process: signals, messages and exit codes."""

import _thread
import gc
import io
import os
import signal
import sys
import threading
import warnings
from collections.abc import Sequence
from typing import Any, NoReturn

from betahat.cli.stderr import say, signals
from betahat.errors import BetahatError, BetahatWarning


def main() -> NoReturn:
    """Run the command, and end the process with its status."""
    for number in (signal.SIGINT, signal.SIGTERM):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, _stop)
    sys.unraisablehook = _stop_again
    if isinstance(sys.stdout, io.TextIOWrapper):  # a pipe gets UTF-8 whatever the locale, as a file does
        sys.stdout.reconfigure(encoding=None if sys.stdout.isatty() else "utf-8", errors="backslashreplace")
    # Importing the libraries makes many lasting objects, and searching them for cycles takes a fifth of a short run.
    gc.set_threshold(1_000_000)
    try:
        status = run(sys.argv[1:])
    except BaseException:
        if not signals:  # an interrupted library may raise anything
            raise
    if signals:
        status = 128 + signals[0]
    if status:
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # or what could not be written would fail again at exit
    gc.freeze()
    sys.exit(status)


def _stop(number: int, frame: object) -> NoReturn:
    """Unwind, so that unfinished files are removed."""
    signals.append(number)
    raise KeyboardInterrupt


def _stop_again(unraisable: Any) -> None:
    """Repeat an interruption that fell where Python cannot raise it, as in the compiler's callbacks."""
    if not signals:
        sys.__unraisablehook__(unraisable)
    elif unraisable.exc_type is KeyboardInterrupt:
        threading.Timer(0.01, _thread.interrupt_main).start()


def run(arguments: Sequence[str]) -> int:
    """Run a command line and return its exit status: 1 for a refusal, 2 for a misuse of the command."""
    import typer

    from betahat.cli.app import app

    with warnings.catch_warnings():
        warnings.simplefilter("always", BetahatWarning)
        warnings.showwarning = lambda message, *_: say("warning: " + getattr(message, "message", str(message)))
        try:
            return app(list(arguments) or ["--help"], prog_name="betahat", standalone_mode=False) or 0
        except typer.TyperException as misuse:
            command = context.command_path if (context := getattr(misuse, "ctx", None)) else "betahat"
            say(f"{misuse.format_message().rstrip('.')}. See '{command} --help'.".replace("?.", "?"))
            return 2
        except BetahatError as refusal:
            say(refusal.message)
        except OSError as failure:
            say(f"{failure.filename or 'Cannot go on'}: {failure.strerror or failure}.")
        except MemoryError:
            say("There is not enough memory. Absorb factors with many levels after a |, or use fewer terms.")
    return 1
