"""The `betahat` command. Nothing heavy is imported until a command has been read and needs it."""

from betahat.cli.process import main as main
from betahat.cli.process import run as run
