import shutil
from typing import NamedTuple

import pytest

import betahat as bh
from betahat.cli import run


class Done(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def betahat(tmp_path, monkeypatch, capfd):
    """Run the command in this process, in a scratch folder that holds penguins.csv."""
    shutil.copy(bh.example_path(), tmp_path)
    monkeypatch.chdir(tmp_path)

    def call(*arguments, status=0):
        done = Done(run([str(each) for each in arguments]), *capfd.readouterr())
        assert done.status == status, done.err
        return done

    return call
