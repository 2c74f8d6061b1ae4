"""Every example in the README, the manual and the docstrings runs, and prints what it shows."""

import doctest
import inspect
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot

import fastanova as fa
from fastanova.runtime import settings

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}


def passes(name, text, names):
    examples = doctest.DocTestParser().get_doctest(text, names, name, name, 0)
    with pd.option_context("display.width", 200, "display.max_columns", 30):
        return (
            doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(examples).failed
            == 0
        )


@pytest.mark.parametrize("page", sorted(PAGES))
def test_a_page(page):
    blocks = re.findall(r"^```python\n(.*?)^```", PAGES[page], re.DOTALL | re.MULTILINE)
    assert passes(page, "".join(blocks).replace("\n\n", "\n<BLANKLINE>\n"), {})


def test_the_reference_has_each_public_name_once():
    text = "".join(path.read_text() for path in ROOT.glob("docs/reference/*.md"))
    assert sorted(re.findall(r"^::: fastanova\.(\w+)$", text, re.MULTILINE)) == sorted(fa.__all__)


def test_the_navigation_lists_exactly_the_pages():
    """Zensical's strict build checks links, but not its own navigation."""
    listed = re.findall(r"- (\S+\.md)$", (ROOT / "mkdocs.yml").read_text(), re.MULTILINE)
    assert sorted(ROOT / "docs" / name for name in listed) == sorted(ROOT.glob("docs/**/*.md"))


def public_methods(owner):
    found = inspect.getmembers(owner, inspect.isfunction) if inspect.isclass(owner) else ()
    return [x for name, x in found if name[0] != "_" and x.__module__.startswith("fastanova")]


NAMED = [getattr(fa, name) for name in fa.__all__]
DOCUMENTED = dict.fromkeys([*NAMED, *(method for x in NAMED for method in public_methods(x))])


@pytest.mark.parametrize("owner", DOCUMENTED, ids=lambda owner: owner.__qualname__)
def test_a_docstring(owner, monkeypatch):
    monkeypatch.setattr(settings, "_defaults", {})
    assert ">>>" in owner.__doc__
    assert passes(owner.__qualname__, owner.__doc__, {"fa": fa, "np": np})
    pyplot.close("all")
