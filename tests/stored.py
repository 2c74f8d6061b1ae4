"""Read the stored results of R, and fit their models by each route."""

import json

import numpy as np
import pandas as pd
from pyarrow import csv
from twins import BATCH

import fastanova as fa

CASES = range(28)


def read(path, levels=None):
    levels = levels or {}
    options = csv.ConvertOptions(
        column_types=dict.fromkeys(levels, "string"), strings_can_be_null=True
    )
    frame = csv.read_csv(path, convert_options=options).to_pandas()  # it rounds decimals correctly
    return frame.astype({name: pd.CategoricalDtype(order) for name, order in levels.items()})


def load(path):
    return json.loads(path.read_text())


def data_of(reference, case):
    return read(reference / "r" / case["data"], case["factor_levels"])


def fit_by(route, formula, data, **options):
    """The same model through each set of kernels."""
    if route == "lone":
        return fa.lm(formula, data, **options)
    left, right = formula.split("~")
    if route == "batch":
        return fa.lm(f"cbind({', '.join([left] * BATCH)}) ~ {right}", data, **options)[-1]
    if route == "cell weights":
        weights = (
            data[options["weights"]].to_numpy() if options.get("weights") else np.ones(len(data))
        )
        return fit_by(
            "batch", formula, data, **options | {"weights": np.tile(weights, (BATCH, 1)).T.copy()}
        )
    copies = pd.concat([data.assign(copy=k) for k in range(33)], ignore_index=True)
    return fa.lm(formula, copies, by="copy", **options)[-1]


ROUTES = ["lone", "batch", "cell weights", "groups"]
