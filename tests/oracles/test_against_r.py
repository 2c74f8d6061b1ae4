"""A sample of the differential run in ``scripts/against_r.py``, with R's printed tables too."""

import against_r
import pytest

MODELS = 250


@pytest.fixture(scope="module")
def models(rscript, tmp_path_factory):
    return against_r.fitted_in_r(MODELS, 7, tmp_path_factory.mktemp("r"), rscript)


@pytest.mark.usefixtures("degenerate")
@pytest.mark.parametrize("k", range(MODELS))
def test_a_random_model(models, k):
    against_r.check(*models[k])
