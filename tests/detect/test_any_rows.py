"""Whatever the rows are like, every refit works, and verdicts keep their rules."""

import numpy as np
import pandas as pd
import pytest

from tests.detect.shop import START, watch


def column(rng, count):
    noise = rng.normal(size=count)
    values = [
        noise,
        noise.cumsum(),
        np.abs(noise).cumsum(),
        np.abs(noise).cumsum() % 30,
        np.zeros(count),
        rng.poisson(0.03, count),
        np.exp(8 * noise),
        noise + 40 * (np.arange(count) // 30 % 2),
    ][rng.integers(8)] * 10.0 ** rng.integers(-12, 12)
    for spoilt in (np.nan, 1e30 * rng.random(), values[0]):
        if rng.random() < 0.3:
            values[rng.integers(count) :][: rng.integers(1, count)] = spoilt
    return np.where(rng.random(count) < rng.choice([0, 0, 0.1, 0.9]), np.nan, values)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", range(40))
def test_any_rows_are_scored(seed):
    rng = np.random.default_rng(seed)
    count = rng.integers(100, 500)
    steps = rng.choice([[1], [1, 1, 1, 0, 20], [1] * 20 + [-3]][rng.integers(3)], count)
    times = START + pd.to_timedelta(steps.cumsum() * rng.choice([0.01, 60, 3600]), "s")
    frame = pd.DataFrame({f"f{i}": column(rng, count) for i in range(rng.integers(1, 6))}, times)
    out = watch(frame.assign(steady=rng.normal(size=count))).out
    assert np.isfinite(out.chi2[60:]).all()
    assert (out.anomaly == (out.chi2 > out.envelope)).all()
    assert out.incident[out.chi2 >= out.page_at].all()
