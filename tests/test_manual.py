"""Every example in the README, the manual and the docstrings runs, and prints what it shows."""

import doctest
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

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


@pytest.mark.parametrize("name", fa.__all__)
def test_a_docstring(name, monkeypatch):
    monkeypatch.setattr(settings, "_defaults", {})
    assert ">>>" in getattr(fa, name).__doc__
    assert passes(name, getattr(fa, name).__doc__, {"fa": fa, "np": np})
