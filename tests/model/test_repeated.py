"""Repeated measures, beside ordinary fits of differences and means."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from twins import close

import fastanova as fa

TERMS = "~ arm * time"


def visits(rng, count=1, sizes=(4, 6, 5), times=4):
    arm = np.repeat(list("abc")[: len(sizes)], sizes)
    subject, time = np.divmod(np.arange(arm.size * times), times)
    data = pd.DataFrame({"id": subject, "arm": arm[subject], "time": time.astype(str)})
    walks = rng.normal(size=(arm.size, times, count)).cumsum(axis=1)
    return data, walks.reshape(-1, count)


def test_two_times_are_t_tests(rng):
    data, Y = visits(rng, 40, (7, 9), 2)
    table, first = fa.repeated(TERMS, data, subject="id", y=Y, type=2), np.arange(16) < 7
    sums, changes = Y[::2] + Y[1::2], Y[::2] - Y[1::2]
    close(table["arm"].p, stats.ttest_ind(sums[first], sums[~first]).pvalue)
    close(table["arm:time"].p, stats.ttest_ind(changes[first], changes[~first]).pvalue)
    close(fa.repeated("~ time", data, subject="id", y=Y).p[0], stats.ttest_1samp(changes, 0).pvalue)
    close(table["arm"].to_frame()["mean"], Y.mean(axis=0))
    assert table.sphericity().empty


def test_the_heading_says_how_each_variable_was_read(rng):
    data, Y = visits(rng)
    y = np.where((data.time == "3") | (data.arm == "a"), np.nan, Y[:, 0])
    table = fa.repeated(f"{TERMS} + age", data.assign(age=data.id % 3), subject="id", y=y)
    assert "Within: time (3 levels). Between: arm (2 levels), age (numeric)." in str(table)


@pytest.mark.usefixtures("degenerate")
@pytest.mark.parametrize("kind", [1, 2, 3])
def test_the_strata_and_the_corrections(rng, kind):
    data, Y = visits(rng, 3)
    table = fa.repeated(TERMS, data, subject="id", y=Y, type=kind, correction=None)
    absorbed = fa.lm("~ arm * time | id", data, y=Y).anova(1)
    close(table.F[1 + (kind == 3) :], absorbed.F[1 + (kind == 3) :], 1e-9)
    wide = Y[:, 0].reshape(15, 4)
    close(table.F[0, 0], fa.lm("~ arm", data[::4], y=wide.mean(axis=1)).overall.F)
    errors = fa.lm("~ arm", data[::4], y=wide - wide.mean(axis=1, keepdims=True)).residuals()
    values = np.linalg.eigvalsh(errors.T @ errors)[1:]
    epsilon = values.sum() ** 2 / (3 * values @ values)
    found = table.sphericity().iloc[0]
    close([found.epsilon_gg, found.mauchly_w], [epsilon, np.prod(values / values.mean())])
    close(found.epsilon_hf, (13 * 3 * epsilon - 2) / (3 * (12 - 3 * epsilon)))
    corrected = fa.repeated(TERMS, data, subject="id", y=Y, type=kind)
    close(corrected.p[1, 0], stats.f.sf(table.F[1, 0], 3 * epsilon, 36 * epsilon))
    cells = wide - wide.mean(axis=1, keepdims=True)
    means = np.array([cells[data.arm[::4] == arm].mean(axis=0) for arm in "abc"]).mean(axis=0)
    if kind == 3:
        close(table.ss[1, 0], means @ means * 9 / (1 / 4 + 1 / 6 + 1 / 5))


@settings(max_examples=12)
@given(st.integers(0, 2**31), st.sampled_from([2, 3]))
def test_a_batch_with_gaps_equals_its_single_fits(seed, kind):
    rng = np.random.default_rng(seed)
    data, Y = visits(rng, 45, (8, 9, 7))
    twice = rng.permutation(np.append(np.arange(len(Y)), rng.integers(0, len(Y), 20)))
    data, Y = data.iloc[twice], Y[twice] + rng.normal(size=(twice.size, 45))
    Y[rng.random(Y.shape) < 0.02] = np.nan
    batch = fa.repeated(TERMS, data, subject="id", y=Y, type=kind)
    for j in (0, 11, 44):
        cells = (
            data.assign(y=Y[:, j]).dropna().groupby(["id", "arm", "time"], as_index=False).mean()
        )
        alone = fa.repeated("y" + TERMS, cells, subject="id", type=kind)
        assert batch.n[j] == alone.n
        for name in ("p", "ss", "df_resid", "generalized_eta2"):
            close(getattr(batch, name)[:, j], getattr(alone, name), 1e-9)


@pytest.mark.parametrize(("scale", "offset"), [(1e-200, 0), (1e200, 0), (1, 1e11)])
def test_units_do_not_matter(rng, scale, offset):
    data, Y = visits(rng, 40)
    Y = np.round(Y * 256) / 256
    found, plain = (fa.repeated(TERMS, data, subject="id", y=y) for y in (Y * scale + offset, Y))
    close(found.p[1:], plain.p[1:], 1e-9)
    close(found.p[0], plain.p[0], 1e-9)


def test_degenerate_responses(rng):
    data, Y = visits(rng, 6)
    Y[:, 0], Y[:, 1], Y[3, 2], Y[:, 3] = (
        7,
        1e6 * np.sin(data.id) + 0.1 * data.time.astype(int),
        np.inf,
        np.nan,
    )
    Y[:, 4] = np.sin(data.id)
    with pytest.warns(fa.FitWarning, match="1 constant"):
        table = fa.repeated(TERMS, data, subject="id", y=Y)
    assert np.isnan(table.p[:, [0, 2, 3]]).all()
    close(table.F[1:, [1, 4]], [[np.inf, None], [None, None]])
    assert np.isfinite(table.F[0, [1, 4, 5]]).all()
    assert table.status[[0, 1, 2, 5]].tolist() == [1, 2, 4, 0]
    assert "6 responses" in str(table)


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("~ arm * week", r"write factor\(week\)"),
        ("~ arm + arm:time", "lower-order"),
        ("~ 0 + time", "intercept"),
        ("~ time * odd", r"0 of 15 subjects.*\(1 \| id\)"),
        ("~ time + (1 | id)", "only by lm"),
    ],
)
def test_refusals(rng, formula, message):
    data, Y = visits(rng)
    data = data.assign(week=data.time.astype(int), odd=data.index % 2 == 1)
    with pytest.raises(ValueError, match=message):
        fa.repeated(formula, data, subject="id", y=Y)


def test_a_study_takes_the_table(rng):
    data, _ = visits(rng)
    scenario = fa.Scenario(TERMS, {name: data[name].to_numpy() for name in data}, beta=np.zeros(12))
    methods = {
        "strata": lambda data, Y: fa.repeated(
            TERMS, visits(rng)[0], subject="id", y=Y, correction=None
        )
    }
    close(fa.simulate(scenario, reps=4000, methods=methods, rng=1).tests.rejection_rate, 0.05, 0.25)


def test_the_commands(rng, run):
    data, Y = visits(rng, 30)
    data["time"] = "t" + data.time
    ids = [f"s{k}" for k in range(len(data))]
    data.assign(y=Y[:, 0]).set_axis(ids)[1:].to_csv("rows.csv", index_label="sample")
    pd.DataFrame(Y, ids).add_prefix("gene").T.to_csv("genes.csv", index_label="gene")
    table = fa.repeated(TERMS, data[1:], subject="id", y=Y[1:], correction="HF")
    assert (
        "1 subject(s) have an empty cell"
        in run("table", "rows.csv", "y" + TERMS, "--subject", "id")[0]
    )
    options = "--subject", "id", "--correction", "HF", "-o", "out.csv"
    assert "empty cell" in run("table", "rows.csv", "y" + TERMS, *options)[1]
    close(pd.read_csv("out.csv").p_value, table.p[:, 0], 1e-9)
    run("screen", "genes.csv", TERMS, "--samples", "rows.csv", "--term", "time", *options)
    close(pd.read_csv("out.csv").p_value, table["time"].p, 1e-9)
    assert (
        "--cov cannot go"
        in run("table", "rows.csv", "y" + TERMS, "--cov", "HC3", *options, status=1)[1]
    )
