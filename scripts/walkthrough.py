"""Run the manual's walkthrough, and save its pictures in a folder (by default, here)."""

import doctest
import re
import sys
from pathlib import Path

import numpy as np

PAGE = Path(__file__).parents[1] / "docs" / "walkthrough.md"


def main(folder):
    text, names = PAGE.read_text(encoding="utf-8"), {}
    for example in doctest.DocTestParser().get_examples(text):
        print(">>>", example.source.rstrip().replace("\n", "\n... "))
        exec(compile(example.source, PAGE.name, "single"), names)
    for name in re.findall(r"figures/(\w+)\.png", text):
        np.ravel(names[name])[0].figure.savefig(Path(folder) / f"{name}.png", dpi=80)


if __name__ == "__main__":
    main(sys.argv[1] if len(sys.argv) > 1 else ".")
