import numpy as np
import pytest

from oddwatch.series import codes
from oddwatch.series.thinning import thin
from oddwatch.series.values import Series


def random_bands(seed):
    """Of every size, far from 0 and near it, lopsided, of no width, and absent."""
    rng, shape = np.random.default_rng(seed), (7, 64)
    scale = 10.0 ** rng.choice([-95, -9, -1, 0, 3, 12, 90], shape)
    expected = (
        scale * rng.normal(size=shape) * 10.0 ** rng.integers(-3, 10, shape) * (rng.random(shape) > 0.1)
    )
    below, above = scale * rng.random((2, *shape)) * (rng.random((2, *shape)) > 0.2)
    band = np.array([expected, expected - below, expected + above])
    band[:, rng.random(shape) < 0.1] = np.nan
    return band, rng.random(shape) < 0.3


@pytest.mark.parametrize("seed", range(20))
def test_a_band_comes_back_to_within_a_hundredth_of_its_width(seed):
    band, rated = random_bands(seed)
    made = codes.quantise(band, rated * codes.RATE + rated[::-1] * codes.NO_RATE)
    [(_, names, [from_block])] = codes.unpack_blocks(codes.pack_blocks(tuple("abc\ndef"), made[None]))
    assert names == tuple("abc\ndef")
    for kept in (from_block, codes.unpack_rows(codes.pack_rows(made), 7)):
        found, known = codes.restore(kept), ~np.isnan(band[0])
        assert (np.isnan(found) == ~known).all()
        assert (np.abs(found - band) <= (band[2] - band[1]) / 100)[:, known].all()
        assert (np.diff(found[[1, 0, 2]], axis=0) >= 0)[:, known].all()
        assert (codes.is_rate(kept) == rated).all()


def test_thinning_keeps_the_extremes_and_what_is_odd_only_for_its_time():
    times = np.arange(20_000)
    expected = 100 * np.sin(times / 5)
    values = np.array([expected, expected, expected - 1, expected + 1])
    values[0, 7_000] += 5 - expected[7_000]  # far from expected, and well within the range
    values[:, 12_345] += 300  # a spike that was expected
    values[0, 15_000:15_500] = np.nan
    series = Series.of(["a"], times, values[:, None], np.zeros((1, 1), bool))
    [found] = thin(series, 0, 10**6)
    assert found.thinned
    assert 300 <= len(found.times) <= 600
    assert {7_000, 12_345} <= set(found.times.tolist())
    np.testing.assert_array_equal(found.high, values[3, found.times])
    assert found.oddness == pytest.approx(abs(5 - expected[7_000]))
    [few] = thin(series, 100, 700)
    assert (few.thinned, few.times.tolist()) == (False, list(range(100, 700)))
