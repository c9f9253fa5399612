"""The manual's links lead somewhere, and its examples run: each page in a scratch folder of its own."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import matplotlib
import matplotlib.pyplot as plt
import pytest

import betahat as bh
from betahat.example import example_path

ROOT = Path(__file__).parent.parent
MANUAL = [*sorted(ROOT.glob("*.md")), *sorted(ROOT.glob("docs/**/*.md"))]
# A block of text straight after an example is what the example prints.
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```(?:\n\n```text\n(.*?)^```)?", re.MULTILINE | re.DOTALL)
CODE = re.compile(r"^```.*?^```", re.MULTILINE | re.DOTALL)
COMMAND = re.compile(r"^betahat (?:.*\\\n)*.*", re.MULTILINE)
# The command is defined in the shell so that it is this interpreter's, and examples can use pipes.
DEFINE = 'set -o pipefail; betahat() { "$PYTHON" -c "from betahat.cli import main; main()" "$@"; }\n'


def examples(page):
    """Return the page's Python blocks and betahat commands, each with its language, first line and output."""
    text, found = page.read_text(encoding="utf-8"), []
    for block in BLOCK.finditer(text):
        language, line = block[1], text.count("\n", 0, block.start(2))
        codes = [block[2]] if language == "python" else COMMAND.findall(block[2])
        found += [(language, line, code, block[3] or "") for code in codes]
    return found


def trimmed(text):
    return "\n".join(line.rstrip() for line in text.splitlines())


@pytest.mark.parametrize("page", [page for page in MANUAL if examples(page)], ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch, request, capsys):
    matplotlib.use("Agg")
    request.addfinalizer(lambda: plt.close("all"))
    shutil.copy(example_path(), tmp_path)
    monkeypatch.chdir(tmp_path)
    namespace = {"__name__": "__main__"}
    for language, line, code, shown in examples(page):
        if language == "python":
            exec(compile("\n" * line + code, str(page), "exec"), namespace)  # tracebacks point into the page
            printed = capsys.readouterr().out
            assert trimmed(shown) in trimmed(printed), f"The example at line {line} now prints:\n{printed}"
            continue
        environment = os.environ | {"PYTHON": sys.executable, "MPLBACKEND": "Agg"}
        done = subprocess.run(["bash", "-c", DEFINE + code], env=environment, capture_output=True, text=True)
        assert done.returncode == 0, f"{code}\n{done.stderr}"


def prose(page):
    return CODE.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """Return the names that GitHub gives a page's headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def links(page):
    """Return the file and the anchor of each link within the project."""
    targets = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", re.sub(r"`[^`\n]*`", "", prose(page)))
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in targets]


def test_every_link_leads_somewhere():
    broken = [
        f"{page.name}: {path.name}#{anchor}"
        for page in MANUAL
        for path, anchor in links(page)
        if not path.exists() or (anchor and anchor not in anchors(path))
    ]
    assert not broken


def test_the_readme_lists_every_page():
    assert {page.resolve() for page in ROOT.glob("docs/**/*.md")} <= {path for path, _ in links(ROOT / "README.md")}


def test_the_api_page_has_every_public_name():
    spans = re.findall(r"`([^`\n]*)`", prose(ROOT / "docs/api.md"))
    members = {name for kind in (bh.Fit, bh.Fits, bh.Table) for name in dir(kind) if not name.startswith("_")}
    assert not {*bh.__all__, *members} - {word for span in spans for word in re.findall(r"\w+", span)}
