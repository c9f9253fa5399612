"""What only a real process shows."""

import json
import os
import signal
import subprocess
import sys

import pytest

import betahat as bh

COMMAND = [sys.executable, "-m", "betahat"]
FIT = [*COMMAND, "fit", "body_mass_g ~ flipper_length_mm"]


@pytest.mark.parametrize("arguments", [["--version"], ["--help"], ["fit", "--help"]])
def test_help_imports_nothing_heavy(arguments):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", *COMMAND[1:], *arguments], capture_output=True, text=True
    )
    assert done.returncode == 0
    assert "betahat" in done.stdout
    assert not {line.split("|")[-1].strip() for line in done.stderr.splitlines()} & {"numba", "numpy", "polars"}


def test_reads_standard_input():
    with open(bh.example_path(), "rb") as data:
        done = subprocess.run([*FIT, "-", "--json"], input=data.read(), capture_output=True)
    assert json.loads(done.stdout)["statistics"]["nobs"] == 342


def test_a_closed_pipe_is_quiet():
    reading, writing = os.pipe()
    os.close(reading)
    done = subprocess.run([*FIT, bh.example_path()], stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert done.returncode != 0
    assert done.stderr == b""


@pytest.mark.skipif(os.name != "posix", reason="sends a POSIX signal")
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_is_quiet_and_leaves_nothing(number, tmp_path):
    with subprocess.Popen(
        [*FIT, "-"],
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        env=os.environ | {"TMPDIR": str(tmp_path)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        process.stdin.write(b"1,2\n" * 100_000)  # more than a pipe holds, so the command is reading once this returns
        process.send_signal(number)
        assert process.communicate(timeout=60)[1] == b""
    assert process.returncode == 128 + number
    assert not list(tmp_path.iterdir())
