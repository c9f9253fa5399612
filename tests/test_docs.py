"""The manual's examples run: each page from top to bottom, in a scratch folder of its own."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

from betahat.example import example_path

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^betahat (?:.*\\\n)*.*", re.MULTILINE)
# The command is defined in the shell so that it is this interpreter's, and examples can use pipes.
DEFINE = 'set -o pipefail; betahat() { "$PYTHON" -c "from betahat.cli import main; main()" "$@"; }\n'


def examples(page):
    """Return the page's Python blocks and betahat commands, each with its language and first line."""
    text, found = page.read_text(encoding="utf-8"), []
    for block in BLOCK.finditer(text):
        language, line = block[1], text.count("\n", 0, block.start(2))
        codes = [block[2]] if language == "python" else COMMAND.findall(block[2])
        found += [(language, line, code) for code in codes]
    return found


PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))) if examples(page)]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch, request):
    matplotlib.use("Agg")
    request.addfinalizer(lambda: plt.close("all"))
    shutil.copy(example_path(), tmp_path)
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for language, line, code in examples(page):
        if language == "python":
            exec(compile("\n" * line + code, str(page), "exec"), namespace)  # tracebacks point into the page
            continue
        environment = os.environ | {"PYTHON": sys.executable, "MPLBACKEND": "Agg"}
        done = subprocess.run(["bash", "-c", DEFINE + code], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{code}\n{done.stderr}"
