"""How soon Ctrl-C is heard, and how soon a hopeless request is refused."""

import os
import signal
import threading
import time

import numpy as np
import pytest

import fastanova as fa

TRUTH = fa.Scenario("~ x", {"x": np.arange(50.0)}, beta=[0, 1], sigma2=1)


def gaps(Y):
    return np.where(Y > 2, np.nan, Y)


LONG = {
    "a wide design": lambda n: (fa.ols, n((6000, 4000)), n((6000, 1))),
    "a wide design with gaps": lambda n: (fa.ols, n((3000, 1500)), gaps(n((3000, 400)))),
    "a tall design": lambda n: (fa.ols, n((200_000, 600)), n(200_000)),
    "diagnostics of a wide design": lambda n: (fa.ols(n((3500, 2000)), n((3500, 40))).diagnostics,),
    "robust tests of a wide design": lambda n: (
        lambda fit: fit.anova().p,
        fa.ols(n((3000, 1200)), n((3000, 400)), cov="HC3"),
    ),
    "a bootstrap of a wide design": lambda n: (
        fa.bootstrap,
        fa.ols(n((3000, 1200)), n(3000)),
        "wild",
    ),
    "a scan": lambda n: (lambda X: fa.scan(X, X, p_threshold=1e-12), n((300, 200_000))),
    "a study": lambda n: (lambda: fa.simulate(TRUTH, reps=1e10),),
    "a bootstrap": lambda n: (
        lambda fit: fa.bootstrap(fit, n_resamples=200_000),
        fa.ols(n((20_000, 30)), n(20_000)),
    ),
    "a permutation test": lambda n: (
        fa.permutation_test,
        fa.ols(n((200, 3)), n((200, 20_000))),
        "x1",
        1_000_000,
    ),
    "best subsets": lambda n: (
        fa.best_subsets,
        "y ~ .",
        {f"x{k}": n(200) for k in range(60)} | {"y": n(200)},
    ),
}
HOPELESS = {
    "a formula that explodes": lambda n: (
        fa.lm,
        "y ~ .^12",
        {f"x{k}": n(50) for k in range(40)} | {"y": n(50)},
    ),
    "an id column as a factor": lambda n: (
        fa.lm,
        "y ~ factor(id)",
        {"id": np.arange(10**6), "y": n(10**6)},
    ),
    "keeping 1e10 replicates": lambda n: (lambda: fa.simulate(TRUTH, reps=1e10, keep=True),),
    "keeping 1e12 pairs": lambda n: (fa.scan, n((10, 10**6)), n((10, 10**6))),
}


def is_busy():
    before = time.process_time()
    time.sleep(0.1)
    return time.process_time() - before > 0.02


@pytest.mark.parametrize("call", LONG)
def test_ctrl_c(race, normal, call):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # background jobs ignore it
    function, *arguments = LONG[call](normal)
    waits = []

    def interrupted():
        due = time.perf_counter() + 0.5
        threading.Timer(0.5, os.kill, (os.getpid(), signal.SIGINT)).start()
        with pytest.raises(KeyboardInterrupt):
            function(*arguments)
        waits.append(time.perf_counter() - due)
        assert fa.ols([1, 2, 3], [1, 3, 7]).coef[1] == pytest.approx(3)
        while is_busy():  # a step that cannot be split runs on
            pass

    race(f"Ctrl-C during {call}", "fastanova", interrupted, rounds=1, seconds=lambda: waits[-1])


@pytest.mark.parametrize("call", HOPELESS)
def test_refusals(race, normal, call):
    function, *arguments = HOPELESS[call](normal)

    def refused():
        with pytest.raises((MemoryError, ValueError), match=r"\d"):
            function(*arguments)

    race(f"refusing {call}", "fastanova", refused, rounds=1)
