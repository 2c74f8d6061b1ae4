"""Scans and permutation tests on a GPU, beside PyTorch on it and the CPU. Copies are timed too."""

import numpy as np
import pytest
from scipy import stats

import fastanova as fa

pytest.importorskip("cupy")
torch = pytest.importorskip("torch")

ON_THE_CPU = "fastanova without the GPU"


def on_the_card(call):
    with fa.config(device="cuda"):
        return call()


def unit_residuals(values, basis):
    values = torch.as_tensor(values).cuda().float()
    values -= basis @ (basis.T @ values)
    return values / values.norm(dim=0)


def basis_of(*columns):
    return torch.linalg.qr(torch.as_tensor(np.column_stack(columns)).cuda().float())[0]


def torch_scan(X, Y, Z, threshold, block=20_000):
    """The method of tensorQTL's trans scan."""
    basis, df = basis_of(np.ones(len(X)), Z), len(X) - Z.shape[1] - 2
    critical = stats.f.isf(threshold, 1, df)
    y, least, found = unit_residuals(Y, basis), np.sqrt(critical / (critical + df)), []
    for start in range(0, X.shape[1], block):
        r = unit_residuals(X[:, start : start + block], basis).T @ y
        i, j = torch.nonzero(r.abs() >= least, as_tuple=True)
        found.append((i.cpu() + start, j.cpu(), r[i, j].cpu()))
    i, j, r = (torch.cat(parts).numpy() for parts in zip(*found, strict=True))
    return i, j, stats.f.sf(df * r * r / (1 - r * r), 1, df)


def torch_permutations(x, Y, count, block=2000):
    """Counts, and single-step maxima, which are less work than step-down ones."""
    ones = basis_of(np.ones(len(x)))
    x, y = unit_residuals(x[:, None], ones)[:, 0], unit_residuals(Y, ones)
    observed, reached, maxima = (x @ y).abs(), 0, []
    for _ in range(count // block):
        r = (x[torch.rand(block, len(x), device="cuda").argsort()] @ y).abs_()
        reached += (r >= observed).sum(dim=0)
        maxima.append(r.amax(dim=1))
    beaten = count - torch.searchsorted(torch.cat(maxima).sort()[0], observed)
    return ((1 + torch.stack([reached, beaten])) / (1 + count)).cpu().numpy()


def genotypes(rows, count):
    rng = np.random.default_rng(1)
    return rng.integers(0, 2, (rows, count), np.int8) + rng.integers(0, 2, (rows, count), np.int8)


def race_scans(race, job, X, Y, Z, rival=True, **options):
    found = {}

    def scan():
        return fa.scan(X, Y, Z, **options).to_frame()

    race(job, "fastanova", lambda: found.update(card=on_the_card(scan)), rounds=5)
    if rival:
        race(job, "PyTorch", lambda: torch_scan(X, Y, Z, options["p_threshold"]), rounds=3)
        torch.cuda.empty_cache()
    race(job, ON_THE_CPU, lambda: found.update(cpu=scan()), rounds=1)
    np.testing.assert_allclose(found["card"], found["cpu"], rtol=1e-10)


@pytest.mark.parametrize(
    ("rows", "predictors", "responses", "kind"),
    [
        (500, 1_000_000, 20_000, "int8"),
        (500, 1_000_000, 20_000, "float32"),
        (5000, 100_000, 3000, "int8"),
        (120, 50_000, 5000, "float64"),
    ],
)
def test_scan(race, normal, rows, predictors, responses, kind):
    X = genotypes(rows, predictors).astype(kind, copy=False)
    job = f"scan of {rows:,} rows, {predictors:,} {kind} x {responses:,}, p < 1e-8"
    race_scans(race, job, X, normal((rows, responses)), normal((rows, 5)), p_threshold=1e-8)


@pytest.mark.parametrize("case", ["p < 1e-5", "top=1", "factor", "1% of X and Y missing"])
def test_other_scans(race, normal, case):
    X, Y, Z = genotypes(500, 200_000), normal((500, 20_000)), normal((500, 5))
    options = {"top": 1} if case == "top=1" else {"p_threshold": 1e-5, "factor": case == "factor"}
    if "missing" in case:
        rng, options["missing"] = np.random.default_rng(2), -1
        X[rng.random(X.shape) < 0.01], Y[rng.random(Y.shape) < 0.01] = -1, np.nan
    job = f"scan of 500 rows, 200,000 x 20,000, {case}"
    race_scans(race, job, X, Y, Z, case == "p < 1e-5", **options)


@pytest.mark.parametrize("rows", [100, 500])
def test_permutations(race, normal, rows):
    x, Y, found = normal(rows), normal((rows, 200_000)), {}
    job = f"10,000 permutations of 200,000 responses, {rows} rows"

    def permute():
        return fa.permutation_test(fa.ols(x, Y), "x1", 10_000, rng=1)

    race(job, "fastanova", lambda: found.update(card=on_the_card(permute)), rounds=3)
    race(job, "PyTorch", lambda: torch_permutations(x, Y, 10_000), rounds=3)
    torch.cuda.empty_cache()
    race(job, ON_THE_CPU, lambda: found.update(cpu=permute()), rounds=1)
    np.testing.assert_array_equal(*([x.p, x.p_fwer] for x in found.values()))
