"""A scan on the GPU finds what one on the CPU does."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import stats

import fastanova as fa

pytestmark = pytest.mark.usefixtures("cuda")


@pytest.fixture
def launches(monkeypatch):
    """What the card was asked for each time, and what it answered."""
    from fastanova.cuda.pairs import Sieve

    seen, mark = [], Sieve._mark

    def watched(self, *arguments):
        seen.append(("pairs" if arguments[-1] else "predictors", found := mark(self, *arguments)))
        return found

    monkeypatch.setattr(Sieve, "_mark", watched)
    return seen


def same_as_on_the_cpu(*data, **options):
    expected = fa.scan(*data, **options)
    with fa.config(device="cuda"):
        found = fa.scan(*data, **options)
    frames = [
        x.to_frame().sort_values(["predictor", "response"], ignore_index=True)
        for x in (found, expected)
    ]
    pd.testing.assert_frame_equal(*frames, rtol=1e-10, atol=0)
    assert (found.n_tests, found.n_untested) == (expected.n_tests, expected.n_untested)
    assert found.left_out.tolist() == expected.left_out.tolist()
    return frames[0]


def with_gaps(rng, values, share):
    return np.where(rng.random(values.shape) < share, np.nan, values)


def study(rng, rows=150, predictors=3001, responses=203):
    X, Z = rng.binomial(2, 0.3, (rows, predictors)).astype(np.int8), rng.normal(size=(rows, 3))
    return X, rng.normal(size=(rows, responses)) + 0.7 * X[:, :responses] + Z[:, :1], Z


@pytest.mark.parametrize("options", [{"p_threshold": 1e-5}, {"top": 2}], ids=str)
@pytest.mark.parametrize(("x_gaps", "y_gaps"), [(0, 0), (0.002, 0), (0, 0.03), (0.05, 0.05)])
def test_the_same_pairs(rng, launches, x_gaps, y_gaps, options):
    X, Y, Z = study(rng, predictors=20_001 if "top" in options else 3001)
    with fa.config(threads=1 if "top" in options else None):  # so that floors have time to rise
        found = same_as_on_the_cpu(
            with_gaps(rng, X, x_gaps), with_gaps(rng, Y, y_gaps), Z, **options
        )
    assert len(found) > 100
    assert any(kind == "pairs" and listed is not None for kind, listed in launches)


def test_the_card_leaves_the_cpu_little(rng, launches):
    found = same_as_on_the_cpu(*study(rng), p_threshold=1e-5)
    for asked, needed in (("predictors", found.predictor.nunique()), ("pairs", len(found))):
        left = sum(x.size if asked == "pairs" else x.sum() for kind, x in launches if kind == asked)
        assert needed <= left < 1.1 * needed


@pytest.mark.parametrize("options", [{"factor": True}, {"interaction": 1}], ids=str)
@pytest.mark.parametrize("gaps", [0, 0.02])
def test_predictors_of_several_columns(rng, launches, gaps, options):
    X, Y, Z = study(rng, predictors=700)
    data = with_gaps(rng, X, gaps), with_gaps(rng, Y, gaps), Z
    assert len(same_as_on_the_cpu(*data, p_threshold=1e-3, **options)) > 50
    assert launches


@pytest.mark.parametrize("rows", [12, 500, 4500])
@pytest.mark.parametrize("gaps", [0, 0.02])
def test_pairs_planted_either_side_of_the_threshold(rng, rows, gaps):
    count, threshold = 120, 1e-4
    X = with_gaps(rng, rng.standard_t(3, size=(rows, count)), gaps)
    Y = with_gaps(rng, rng.normal(size=(rows, count)), gaps)
    for j in range(count):
        both = ~np.isnan(X[:, j] + Y[:, j])
        basis = np.linalg.qr(np.column_stack([both[both], X[both, j], Y[both, j]]))[0]
        ratio = stats.f.isf(threshold, 1, both.sum() - 2) / (both.sum() - 2)
        Y[both, j] = basis[:, 2] + basis[:, 1] * np.sqrt(ratio) * (1 + 1e-7 * (-1) ** j)
    found = same_as_on_the_cpu(X, Y, p_threshold=threshold)
    assert found.response[found.predictor == found.response].tolist() == list(range(0, count, 2))


@pytest.mark.parametrize("kind", [np.int8, np.uint8, np.float32, np.float64, np.int64, bool])
@pytest.mark.parametrize("order", "CF")
def test_types_orders_and_codes(rng, kind, order):
    X, Y, Z = study(rng, predictors=900)
    X, code = X.astype(kind, order=order), None if kind is bool else 9
    if code:
        X[rng.random(X.shape) < 0.002] = code
    assert len(same_as_on_the_cpu(X[:, ::-1], Y, Z, p_threshold=1e-4, missing=code)) > 20


@pytest.mark.usefixtures("degenerate")
def test_predictors_that_the_card_must_not_judge(rng):
    X, Y, Z = study(rng, predictors=300)
    X, Z[:, 1] = X.astype(float), Z[:, 1] + 1e7
    Z[:5, 0], X[:5, 20:30] = np.nan, np.nan
    X[:, :10] *= 10.0 ** rng.choice([-300, -160, 160, 300], 10)
    X[:, 10:15] += 10.0 ** np.arange(3, 13, 2)
    X[:, 15], X[:, 16], X[:, 17], X[:, 18] = 3, Z[:, 2], Z[:, 1] - 1e7 + 1e-9 * X[:, 17], np.nan
    Y[:, 50], Y[:, 51], Y[:, 52], Y[7, 53] = 1, X[:, 52], Z[:, 2] + 1e-12 * Y[:, 52], np.inf
    found = same_as_on_the_cpu(X, Y, Z, p_threshold=1e-3, missing=np.nan)
    assert set(range(15)) <= set(found.predictor)
    X[9, 200] = np.inf
    with fa.config(device="cuda"), pytest.raises(ValueError, match="predictor 200 is infinite"):
        fa.scan(X, Y, Z, p_threshold=1e-3, missing=np.nan)


def test_windows(rng, launches):
    X, Y, Z = study(rng)
    starts = rng.integers(0, 2500, Y.shape[1])
    starts[::2] = 0
    windows = starts, starts + rng.integers(0, 500, starts.size)
    assert len(same_as_on_the_cpu(X, Y, Z, p_threshold=1e-2, windows=windows)) > 100
    assert launches


def test_a_crowd_of_pairs_goes_back_to_the_cpu(rng, launches):
    common = rng.normal(size=(40, 1))
    X, Y = (common + 0.3 * rng.normal(size=(40, count)) for count in (500, 100))
    assert len(same_as_on_the_cpu(X, Y, p_threshold=1e-4)) == 50_000
    assert any(listed is None for _, listed in launches)


@pytest.mark.parametrize("gaps", [0, 0.01])
def test_inputs_larger_than_the_card(rng, small_card, gaps):
    X, Y, Z = study(rng, 200, 6000, 1500)
    X = with_gaps(rng, X, gaps)
    small_card(X.nbytes // 2)
    assert len(same_as_on_the_cpu(X, Y, Z, p_threshold=1e-6)) > 500


def test_a_matrix_on_disk(rng, tmp_path, launches):
    import h5py

    X, Y, Z = study(rng)
    with h5py.File(tmp_path / "x.h5", "w") as file, fa.config(memory=1e7):
        assert (
            len(same_as_on_the_cpu(file.create_dataset("x", data=X), Y, Z, p_threshold=1e-5)) > 100
        )
    assert launches


@pytest.mark.parametrize(("responses", "threshold"), [(2, 1e-4), (100, 0.5)])
def test_jobs_that_stay_on_the_cpu(rng, launches, responses, threshold):
    assert len(same_as_on_the_cpu(*study(rng, 150, 300, responses), p_threshold=threshold))
    assert not launches


@pytest.mark.usefixtures("degenerate")
@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40)
@given(
    st.integers(6, 90),
    st.integers(1, 200),
    st.integers(7, 70),
    st.sampled_from([0, 0.02, 0.4]),
    st.sampled_from([0, 0.02, 0.4]),
    st.integers(0, 2**32),
)
def test_any_shape(rows, predictors, responses, x_gaps, y_gaps, seed):
    rng = np.random.default_rng(seed)
    X = with_gaps(rng, rng.binomial(2, 0.1, (rows, predictors)), x_gaps)
    Y = with_gaps(rng, rng.standard_t(2, (rows, responses)), y_gaps)
    same_as_on_the_cpu(X, Y, rng.normal(size=(rows, seed % 3)), p_threshold=0.01)
