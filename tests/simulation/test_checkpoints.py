"""A checkpoint resumes only the study that made it, and opens whatever version wrote it."""

import os
import shutil
import signal
import subprocess
import sys
import types
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import fastanova as fa

FORMAT_1 = Path(__file__).parent / "checkpoints-1"  # written by 0.3.0
THEORY = ["exact_power", "expected_mean_sq", "expected"]  # which format 1 does not hold


def scenario(sigma2, heavy=False):
    errors = stats.t(5) if heavy else "normal"
    return fa.Scenario(
        "~ x", {"x": np.arange(20.0)}, mean=lambda d: d["x"] / 9, sigma2=sigma2, errors=errors
    )


def same(study, other):
    for name in ("tests", "estimates"):
        pd.testing.assert_frame_equal(getattr(study, name), getattr(other, name), check_exact=True)


STUDY = """
import os, signal, sys, numpy as np, fastanova as fa
def scenario(sigma2):
    return fa.Scenario("~ x", {"x": np.arange(20.0)}, beta=[0, 0.1], sigma2=sigma2)
def method(data, Y):
    if os.environ.get("DIE") and Y.var() > 12:
        os.kill(os.getpid(), signal.SIGKILL)
    assert "a" in {"a", "b", "c", "d"}  # its order changes from process to process
    if Y.shape[1] == 9000:  # the others are probes
        print(round(Y.var()), flush=True)
    return fa.oneway(Y, data["x"] > 9).p
fa.set_config(threads=1)
options = {"checkpoint": sys.argv[1]} if sys.argv[1] else {}
options |= {"reps": 9000, "rng": 1, "methods": {"a": {}, "b": method}}
study = fa.simulate(scenario, {"sigma2": [1, 4, 9, 16, 25]}, **options)
study.tests.to_pickle(sys.argv[2] + "t"), study.estimates.to_pickle(sys.argv[2] + "e")
"""


def test_a_killed_study_resumes(tmp_path):
    def run(folder, name, **more):
        call = [sys.executable, "-c", STUDY, folder, name]
        return subprocess.run(
            call, cwd=tmp_path, env=os.environ | more, capture_output=True, text=True
        )

    assert run("saved", "x", DIE="1").returncode == -signal.SIGKILL
    assert len(os.listdir(tmp_path / "saved")) == 3
    assert run("saved", "resumed").stdout.split() == ["16", "25"]
    assert run("", "whole").returncode == 0
    for kind in "te":
        frames = (pd.read_pickle(tmp_path / f"{name}{kind}") for name in ("resumed", "whole"))
        pd.testing.assert_frame_equal(*frames, check_exact=True)


@pytest.mark.parametrize("heavy", [False, True])
def test_a_grid_may_grow(tmp_path, heavy):
    def study(values, **options):
        return fa.simulate(scenario, {"sigma2": values, "heavy": heavy}, reps=500, rng=1, **options)

    study([2, 3], checkpoint=tmp_path)
    with ThreadPoolExecutor(2) as threads, fa.config(executor=threads):
        same(study([1, 2, 3, 4], checkpoint=tmp_path), study([1, 2, 3, 4]))
        same(study([4, 1], checkpoint=tmp_path), study([4, 1]))
    assert {"method", "name", "count", "mean"} < set(pd.read_parquet(tmp_path))


def closed_over(shift):
    return {"m": lambda data, Y: fa.ols(data["x"], Y + shift)}


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"rng": 2}, "different rng"),
        ({"rng": 2, "grid": {"sigma2": [7]}}, "different rng"),
        ({"rng": None}, "needs a seed"),
        ({"reps": 501}, "different reps"),
        ({"alpha": 0.01}, "different alpha"),
        ({"type": 1}, "different methods"),
        ({"methods": closed_over(2)}, "different methods"),
        ({"methods": {"m": lambda data, Y: fa.ols(data["x"], Y - 1)}}, "different methods"),
        ({"scenario": lambda sigma2: scenario(sigma2 * 1.00001)}, "different scenario"),
        ({"scenario": lambda sigma2: scenario(sigma2, heavy=True)}, "different scenario"),
        ({"keep": True}, "keep=False"),
    ],
)
def test_another_study_is_never_mixed_in(tmp_path, change, cause):
    options = {"scenario": scenario, "grid": {"sigma2": [1]}, "reps": 500, "rng": 1}
    options |= {"methods": closed_over(1), "checkpoint": tmp_path}
    same(fa.simulate(**options), fa.simulate(**options | {"methods": closed_over(1)}))
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(ValueError, match=cause):
        fa.simulate(**options | change)
    assert before == {path: path.read_bytes() for path in tmp_path.iterdir()}


class Analysis:
    def __init__(self, cov):
        self.cov = cov

    def __call__(self, data, Y):
        return fa.ols(data["x"], Y, cov=self.cov)


@pytest.mark.parametrize(
    ("make", "first", "second"),
    [
        (Analysis, "HC0", "HC3"),
        (lambda text: lambda _, Y: np.where(Y[0] > 0, float(text), 0.5), "nan", "0"),
        (lambda options: lambda data, Y: fa.ols(data["x"], Y, **options), {}, {"cov": "HC3"}),
        (lambda test: lambda _, Y: test(Y[:9], Y[9:]).pvalue, stats.ttest_ind, stats.ranksums),
    ],
)
def test_a_method_is_known_by_what_it_holds(tmp_path, make, first, second):
    def study(value):
        return fa.simulate(
            scenario(1), reps=99, rng=1, methods={"m": make(value)}, checkpoint=tmp_path
        )

    same(study(first), study(first))
    with pytest.raises(ValueError, match="different methods"):
        study(second)


def test_a_rare_change_in_the_errors_is_another_scenario(tmp_path):
    def study(share):
        def errors(rng, shape):
            return rng.normal(size=shape) * np.where(rng.random(shape) < share, 10, 1)

        one = fa.Scenario("~ x", {"x": np.arange(9)}, beta=[0, 0], errors=errors)
        return fa.simulate(one, reps=99, rng=1, checkpoint=tmp_path)

    same(study(1e-7), study(1e-7))
    with pytest.raises(ValueError, match="different scenario"):
        study(2e-7)


def test_a_method_is_known_by_what_it_returns(tmp_path):
    helper = types.ModuleType("helper")
    helper.p_values = lambda Y: stats.ttest_1samp(Y, 1).pvalue

    def study(method):
        return fa.simulate(scenario(1), reps=999, rng=1, methods={"m": method}, checkpoint=tmp_path)

    def rewritten(data, Y):
        return stats.ttest_1samp(Y - 1, 0).pvalue

    same(study(lambda _, Y: helper.p_values(Y)), study(rewritten))
    helper.p_values = lambda Y: stats.ttest_1samp(Y, 1.0001).pvalue
    with pytest.raises(ValueError, match=r"returns other results.*read_study"):
        study(lambda _, Y: helper.p_values(Y))


def test_a_method_without_a_seed_is_warned_of(tmp_path, rng):
    methods = {"m": lambda _, Y: rng.random(Y.shape[1])}
    with pytest.warns(fa.FitWarning, match="not resumed"):
        study = fa.simulate(scenario(1), reps=99, rng=1, methods=methods, checkpoint=tmp_path)
    same(fa.read_study(tmp_path), study)


def test_a_study_is_read_whole(tmp_path):
    def varied(errors, size, beta, label, flag):
        return fa.Scenario("~ x", {"x": np.arange(size())}, beta=beta, errors=errors)

    tables = [
        stats.rv_discrete(name="t", values=([0, 1, 5], [p, 0.5 - p, 0.5]))() for p in (0.1, 0.2)
    ]
    grid = {"errors": ["normal", stats.t(5), *tables], "size": [lambda: 19, lambda: 18]}
    grid |= {"beta": [(1, 0.5)], "label": ["z", "a"], "flag": True}
    methods = {
        "plain": {},
        "third": {"type": 3, "cov": "HC3"},
        "own": lambda _, Y: {"t": Y[0] * 0.0},
    }
    options = {"reps": 50, "rng": 1, "methods": methods, "checkpoint": tmp_path}
    study = fa.simulate(varied, grid, **options)
    assert len(os.listdir(tmp_path)) == 16
    for other in (fa.read_study(tmp_path), fa.simulate(varied, grid, **options)):
        same(other, study)
        assert repr(other) == repr(study)


def test_no_damage_goes_unnoticed(tmp_path, rng):
    fa.simulate(scenario(1), reps=100, rng=1, checkpoint=tmp_path)
    [path] = tmp_path.iterdir()
    whole = path.read_bytes()
    for place in [*range(0, len(whole), 5), whole.index(b'version": 2') + 10]:
        flipped = bytearray(whole)
        flipped[place] ^= 1 << rng.integers(8)
        path.write_bytes(flipped)
        with pytest.raises(ValueError, match=f"{path.name}.*(damaged|newer)"):
            fa.read_study(tmp_path)
    for content, cause in (
        (whole[:50], "damaged"),
        (whole.replace(b'version": 2', b'version": 3'), "format version 3"),
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match=cause):
            fa.simulate(scenario(1), reps=100, rng=1, checkpoint=tmp_path)


def test_a_folder_without_one_study(tmp_path):
    with pytest.raises(FileNotFoundError, match="checkpoint"):
        fa.read_study(tmp_path / "absent")
    for reps in (10, 20):
        fa.simulate(scenario, {"sigma2": reps}, reps=reps, rng=1, checkpoint=tmp_path / str(reps))
    shutil.copytree(tmp_path / "10", tmp_path / "20", dirs_exist_ok=True)
    with pytest.raises(ValueError, match="different studies"):
        fa.read_study(tmp_path / "20")


def trial(n, arm="t"):
    data = {"arm": ["c", arm] * n, "x": np.arange(2.0 * n)}
    return fa.Scenario("~ arm + x", data, beta=[0, 0.5, 0.1])


def equals_stored(frame, path, but=()):
    stored = pd.read_csv(path).drop(columns=[*but], errors="ignore")
    keys = list(stored.columns[: stored.columns.get_loc("method")])
    frame, stored = (x.sort_values(keys, kind="stable", ignore_index=True) for x in (frame, stored))
    pd.testing.assert_frame_equal(frame[stored.columns], stored, rtol=1e-9, atol=1e-12)


def test_format_1_opens_resumes_and_grows(tmp_path):
    folder = shutil.copytree(FORMAT_1 / "plain", tmp_path / "study")
    equals_stored(fa.read_study(folder).tests, FORMAT_1 / "plain.csv", but=THEORY)
    methods = {
        "plain": {},
        "weighted": {"weights": [1.0, 2.0] * 5},
        "hc3": {"cov": "HC3", "type": 2},
    }
    options = {"reps": 200, "rng": 1, "type": 1, "methods": methods, "checkpoint": folder}
    study = fa.simulate(trial, {"n": [5], "arm": ["t", "it's, {new}"]}, **options)
    equals_stored(study.tests, FORMAT_1 / "plain.csv")
    fa.simulate(trial, {"n": [5], "arm": ["t", "u"]}, **options)
    assert sorted(fa.read_study(folder).grid.arm) == ["it's, {new}", "t", "u"]


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("robust", {"methods": {"hc3": {"cov": "HC3"}}, "type": 2}, "pass type=1"),
        ("robust", {"methods": {"hc3": {"cov": "HC3"}}}, "since been corrected"),
        ("function", {"methods": {"own": lambda data, Y: fa.ols(data["x"], Y)}}, "cannot confirm"),
        (
            "grid",
            {
                "scenario": lambda size, errors: trial(size()),
                "grid": {"size": [lambda: 5], "errors": [stats.t(5)]},
            },
            "cannot confirm",
        ),
    ],
)
def test_format_1_is_only_read_where_it_cannot_be_confirmed(name, options, cause):
    usual = {"scenario": trial(5), "reps": 200, "rng": 1, "type": 1, "checkpoint": FORMAT_1 / name}
    with pytest.raises(ValueError, match=f"{cause}.*read_study"):
        fa.simulate(**usual | options)
    assert fa.read_study(FORMAT_1 / name).tests.rejection_rate.between(0, 1).all()


def test_the_reference_checkpoint_of_format_1(reference):
    def line(n, slope):
        return fa.Scenario("~ x", {"x": np.linspace(0, 1, n)}, beta=[1, slope], errors=stats.t(5))

    folder, methods = reference / "checkpoint-v1", {"classical": {}, "hc3": {"cov": "HC3"}}
    options = {
        "reps": 5000,
        "rng": 1,
        "type": 1,
        "methods": methods,
        "checkpoint": folder / "study",
    }
    resumed = fa.simulate(line, {"n": [20, 50], "slope": [0, 1]}, **options)
    for name in ("tests", "estimates"):
        equals_stored(getattr(resumed, name), folder / f"{name}.csv")
        equals_stored(
            getattr(fa.read_study(folder / "study"), name), folder / f"{name}.csv", THEORY
        )
