"""Rough products keep within their bounds, on vectors that are built to break them."""

import numpy as np
import pytest


def hard_vectors(rng, rows, unit):
    """Of at most unit length. Errors of one sign add up, so most have entries of one sign."""
    level = 2.0 ** np.floor(np.log2(0.999 / np.sqrt(rows)))
    spike = np.arange(rows) == 0
    vectors = [
        *(np.full(rows, level * (1 + unit * share)) for share in (0.999, 1.001)),
        *(np.where(spike, 0.99, min(2.0**-k, level / 8) * 0.999) for k in range(8, 34)),
        *(x / np.linalg.norm(x) for x in rng.uniform(size=(18, rows))),
        *(x / np.linalg.norm(x) for x in rng.standard_cauchy((18, rows))),
    ]
    return np.array(vectors)


@pytest.mark.parametrize("rows", [5, 257, 1025, 4100, 70_000])
@pytest.mark.parametrize("halves", [True, False])
def test_the_bound_holds(cuda, rng, rows, halves):
    import cupy

    from fastanova.cuda import products
    from fastanova.cuda.card import the_card

    card, vectors = the_card(), hard_vectors(rng, rows, 2.0**-11 if halves else 2.0**-24)
    there = card.upload(vectors, np.float32)
    with card.computing():
        there = products.as_halves(there[None])[0] if halves else there
        out = cupy.empty((len(there), len(there)), np.float32)
        products.rough_products(card, there, there, out)
    precise = vectors.astype(np.longdouble)
    worst = np.abs(card.download(out) - precise @ precise.T).max()
    bound = (products.half_error if halves else products.single_error)(rows)
    print(f"the worst error is {worst / bound:.3f} of the bound")
    assert 0 < worst < bound < 3e-3
