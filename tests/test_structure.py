"""Rules that the source as a whole keeps."""

import ast
import dataclasses
import inspect
from collections import Counter
from functools import cached_property
from graphlib import TopologicalSorter
from importlib import import_module
from pathlib import Path

import pytest

import betahat as bh

ROOT = Path(bh.__file__).parent
FILES = sorted(ROOT.rglob("*.py"))
TREES = {
    ".".join(file.relative_to(ROOT.parent).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        file.read_text(encoding="utf-8")
    )
    for file in FILES
}
# What the methods of the exported classes return.
RESULTS = {
    "inference.geometry.operators": "Hat Pseudoinverse ResidualMaker",
    "inference.questions.anderson_rubin": "AndersonRubin",
    "inference.questions.wald": "WaldTest",
    "models.bootstrapping": "Bootstrap",
    "models.cross_validation": "CrossValidation RidgeCrossValidation",
    "models.effects": "FixedEffects",
    "models.event_study.cell_fit": "CellFit",
    "models.many.group_fits": "GroupFits",
    "models.many.window_fits": "WindowFits",
    "models.output": "ByTerm",
    "models.partial": "Partial",
    "models.ridge": "RidgePath",
    "models.selection": "Selection",
    "sklearn": "OLS",
    "theory": " ".join(bh.theory.__all__),
}


def imported(tree):
    """Yield the modules that one imports anywhere, even within a function or only for types."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, "Imports are absolute."
            yield from (own if (own := f"{node.module}.{each.name}") in TREES else node.module for each in node.names)


def repeated(names):
    return [name for name, count in Counter(names).items() if count > 1]


def test_imports_make_no_circle():
    graph = {name: TREES.keys() & imported(tree) for name, tree in TREES.items()}
    assert len(list(TopologicalSorter(graph).static_order())) == len(FILES)  # a circle raises, and is listed


def test_no_name_serves_two_classes_or_two_files():
    assert not repeated(node.name for tree in TREES.values() for node in tree.body if isinstance(node, ast.ClassDef))
    assert not repeated(file.stem for file in FILES if file.stem != "__init__")


def test_the_tests_mirror_the_source():
    def folders(root):
        return {file.parent.relative_to(root).as_posix() for file in root.rglob("*.py")}

    source, tests = folders(ROOT), folders(Path(__file__).parent)
    assert tests - source == {"reliability"}
    assert source - tests == {"estimate/many", "models/methods"}  # reached through models/many, and through inference


def test_every_note_is_made_with_a_topic():
    calls = [(name, node) for name, tree in TREES.items() for node in ast.walk(tree) if isinstance(node, ast.Call)]
    notes = [(name, call) for name, call in calls if getattr(call.func, "id", None) == "Note"]
    without = {name for name, call in notes if "topic" not in [each.arg for each in call.keywords]}
    assert len(notes) > 50
    assert without <= {"betahat.models.saving.values"}  # the first format of saved models has none


def public():
    yield from (getattr(bh, name) for name in bh.__all__)
    for module, names in RESULTS.items():
        yield from (getattr(import_module(f"betahat.{module}"), name) for name in names.split())


@pytest.mark.parametrize("offered", list(public()), ids=lambda each: each.__name__)
def test_every_public_member_has_a_docstring(offered):
    # A dataclass without one is given its signature.
    assert offered.__doc__ and not (
        dataclasses.is_dataclass(offered) and offered.__doc__.startswith(offered.__name__ + "(")
    )
    ours = [each for each in getattr(offered, "__mro__", ()) if each.__module__.startswith("betahat")]
    members = {
        name
        for owner in ours
        for name, member in vars(owner).items()
        if name[0] != "_"
        and (inspect.isfunction(member) or isinstance(member, property | cached_property | staticmethod | classmethod))
    }
    assert not [name for name in sorted(members) if not inspect.getdoc(getattr(offered, name))]
