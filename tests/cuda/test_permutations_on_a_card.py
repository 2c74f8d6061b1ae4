"""A permutation test on the GPU counts exactly what one on the CPU does."""

import pickle

import numpy as np
import pytest

import fastanova as fa

pytestmark = pytest.mark.usefixtures("cuda")


@pytest.fixture
def verdicts(monkeypatch):
    from fastanova.cuda.permutations import Judge

    seen, decide = [], Judge.decide

    def watched(*arguments):
        seen.append(np.array(found := decide(*arguments)))
        return found

    monkeypatch.setattr(Judge, "decide", watched)
    return seen


def same_as_on_the_cpu(fit, term, count=333, **options):
    expected = fa.permutation_test(fit, term, count, rng=5, **options)
    with fa.config(device="cuda"):
        found = fa.permutation_test(fit, term, count, rng=5, **options)
    np.testing.assert_array_equal([found.p, found.p_fwer], [expected.p, expected.p_fwer])
    assert np.unique(found.p).size > 2
    return found


def study(rng, rows, responses=3001):
    data = {"g": np.resize(list("abc"), rows), "x": rng.normal(size=rows)}
    Y = rng.standard_t(4, (rows, responses)) + data["x"][:, None]
    Y[::3, :50] += 2
    return data, Y


@pytest.mark.parametrize("rows", [15, 101, 1100])
@pytest.mark.parametrize(
    ("formula", "term"), [("~ g", "g"), ("~ x * g", "g"), ("~ x", "(Intercept)")]
)
def test_the_same_counts(rng, verdicts, rows, formula, term):
    data, Y = study(rng, rows, 3001 if rows < 1000 else 700)
    same_as_on_the_cpu(fa.lm(formula, data, y=Y), term)
    assert verdicts


def test_the_card_leaves_the_cpu_little(rng, verdicts):
    data, Y = study(rng, 100)
    same_as_on_the_cpu(fa.lm("~ g + x", data, y=Y), "g", 512)
    unsure = sum(np.bitwise_count(x[..., 1].view(np.uint64)).sum() for x in verdicts)
    assert 0 < unsure < 0.01 * 512 * Y.shape[1]


def test_ties_in_an_exact_test(rng, verdicts, degenerate):
    fit = fa.lm("~ g", {"g": list("aaaaabbbbb")}, y=rng.poisson(1, (10, 2000)))
    assert same_as_on_the_cpu(fit, "g").exact
    assert verdicts


def test_gaps_blocks_and_weights(rng, verdicts):
    data, Y = study(rng, 60)
    Y[rng.random(Y.shape) < 0.002] = np.nan
    same_as_on_the_cpu(fa.lm("~ g + x", data, y=Y), "x", blocks="g")
    same_as_on_the_cpu(fa.lm("~ g + x", data, y=Y, weights=rng.uniform(1, 2, 60)), "g")
    assert verdicts


def test_long_responses_have_short_streams(rng, verdicts):
    data, Y = study(rng, 11_000, 600)
    same_as_on_the_cpu(fa.lm("~ g", data, y=Y), "g", 200)
    assert verdicts


def test_responses_larger_than_the_card(rng, verdicts, small_card):
    data, Y = study(rng, 100, 20_000)
    small_card(Y.nbytes // 2)
    same_as_on_the_cpu(fa.lm("~ g", data, y=Y), "g", 200)
    assert verdicts


def test_a_robust_test_stays_on_the_cpu(rng, verdicts):
    data, Y = study(rng, 60, 600)
    same_as_on_the_cpu(fa.lm("~ g", data, y=Y, cov="HC3"), "g", 99)
    assert not verdicts


def test_the_result_holds_nothing_of_the_card(rng):
    data, Y = study(rng, 30, 600)
    found = same_as_on_the_cpu(fa.lm("~ g", data, y=Y), "g")
    stored = pickle.dumps(found)
    assert b"cuda" not in stored
    np.testing.assert_array_equal(pickle.loads(stored).p, found.p)
