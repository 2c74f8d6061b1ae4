"""Batches that share no factorisation, with every p-value read."""

import numpy as np
import polars as pl
import polars_ds as pds
import pytest
import rivals

import fastanova as fa


def p_values(result):
    return result, result.p


@pytest.mark.parametrize("contender", ["fastanova", "expert NumPy", "limma lmFit"])
@pytest.mark.parametrize(("gaps", "order"), [(0.05, "C"), (0.05, "F"), (0.3, "C"), (None, "C")])
def test_missing_values_and_cell_weights(race, limma, normal, gaps, order, contender):
    X, Y = normal((200, 5)), normal((200, 100_000)).copy(order)
    uniform = np.random.default_rng(1).random(Y.shape)
    weights = None if gaps else uniform + 0.5
    Y[uniform < (gaps or 0)] = np.nan
    job = f"{f'{gaps:.0%} missing' if gaps else 'cell weights'}, 200 x 6 for 100,000, order {order}"
    if contender == "fastanova":
        np.testing.assert_allclose(
            fa.ols(X, Y, weights=weights).anova().p, rivals.masked(X, Y, weights), 1e-8
        )
        race(job, contender, lambda: p_values(fa.ols(X, Y, weights=weights).anova()), rounds=15)
    elif contender == "expert NumPy":
        race(job, contender, lambda: rivals.masked(X, Y, weights))
    elif gaps and order == "C":
        race(job, contender, limma(X, Y[:, :10_000]), rounds=3, share=0.1)
    else:
        pytest.skip("limma is timed on missing values in one order")


@pytest.mark.parametrize("contender", ["fastanova", "expert NumPy"])
def test_a_stack(race, normal, contender):
    X, y = normal((200_000, 50, 3)), normal((200_000, 50))
    full, job = rivals.with_ones(X), "stack of 200,000 designs of 50 x 4"
    if contender == "fastanova":
        np.testing.assert_allclose(fa.ols_stack(X, y).anova().p, rivals.stacked(full, y), 1e-8)
        race(job, contender, lambda: p_values(fa.ols_stack(X, y).anova()), rounds=15)
    else:
        race(job, contender, lambda: rivals.stacked(full, y))


@pytest.mark.parametrize("contender", ["fastanova", "polars-ds lin_reg_report"])
@pytest.mark.parametrize("arrangement", ["sorted", "shuffled"])
def test_groups(race, normal, arrangement, contender):
    keys = np.repeat(np.arange(50_000), 40)
    if arrangement == "shuffled":
        keys = np.random.default_rng(1).permutation(keys)
    frame = pl.DataFrame({"key": keys} | {name: normal(keys.size) for name in "abcy"})
    job = f"50,000 {arrangement} groups of 40 rows, 3 predictors"
    if contender == "fastanova":
        race(job, contender, lambda: p_values(fa.lm("y ~ a + b + c", frame, by="key")), rounds=15)
    else:
        report = pds.lin_reg_report("a", "b", "c", target="y", add_bias=True)
        race(job, contender, lambda: frame.group_by("key").agg(report), rounds=3)


@pytest.mark.parametrize("contender", ["fastanova", "expert NumPy"])
def test_hc3_of_single_columns(race, normal, contender):
    X, Y, job = (
        normal((200, 5)),
        normal((200, 100_000)),
        "HC3 tests of 5 columns, 200 x 6 for 100,000",
    )
    if contender == "fastanova":
        np.testing.assert_allclose(fa.ols(X, Y, cov="HC3").anova(2).p, rivals.hc3(X, Y), 1e-8)
        race(job, contender, lambda: p_values(fa.ols(X, Y, cov="HC3").anova(2)), rounds=15)
    else:
        race(job, contender, lambda: rivals.hc3(X, Y))


@pytest.mark.parametrize("contender", ["fastanova", "expert NumPy"])
def test_hc3_of_terms(race, normal, contender):
    data, Y = {"x": normal(200), "z": normal(200), "g": np.arange(200) % 4}, normal((200, 100_000))
    X = np.column_stack([data["x"], data["z"], data["g"][:, None] == [1, 2, 3]])
    terms, job = (
        [slice(1, 2), slice(2, 3), slice(3, 6)],
        "HC3 tests of x + z + g, 200 x 6 for 100,000",
    )

    def ours():
        return p_values(fa.lm("~ x + z + factor(g)", data, y=Y, cov="HC3").anova(2))

    if contender == "fastanova":
        np.testing.assert_allclose(ours()[1], rivals.hc3_wald(X, Y, terms), 1e-8)
        race(job, contender, ours, rounds=15)
    else:
        race(job, contender, lambda: rivals.hc3_wald(X, Y, terms))
