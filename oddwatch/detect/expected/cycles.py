"""The lengths of cycles that are neither a day nor a week, from the rows' autocorrelation."""

import numpy as np

from oddwatch.detect import robust, tuning
from oddwatch.detect.clock import DAY
from oddwatch.detect.rows import Floats, Ints
from oddwatch.detect.training import Training

GRID = 1024  # points in which a cycle is looked for
ZOOM = 16  # each further grid is this much coarser
TRIALS = 21  # lengths tried in each round of refining one


def find_cycles(values: Floats, training: Training) -> list[tuple[float, Ints]]:
    """Candidate cycle lengths, each with the features that show it. `find_habits` then tests them."""
    ages = training.times.max() - training.times
    low, high = robust.quantiles(robust.some(values), 0.005, 0.995)
    values, span = np.minimum(np.maximum(values, low), high), int(ages.max())
    found: list[tuple[float, Ints]] = []
    width, shortest = float(training.step), 0.0
    while shortest < span / 3:
        rows = np.flatnonzero(ages < (GRID - 0.5) * width)
        cells = np.round(ages[rows] / width).astype(int)
        grid = robust.tabulate(values.take(rows, axis=1), cells.max() - cells, cells.max() + 1)
        lags, peaks = _first_peaks(robust.fill(grid - robust.mean(grid), 0))
        lengths = lags * width
        days = np.abs(lengths - DAY * np.array([[1], [7]])) <= np.maximum(width, 0.03 * lengths)
        peaks[(lengths <= shortest) | days.any(axis=0)] = 0
        while peaks.max() > tuning.CYCLE_PEAK and len(found) < tuning.MOST_CYCLES:
            best = peaks.argmax()
            alike = np.flatnonzero((np.abs(lags - lags[best]) <= 1) & (peaks > 0))
            found.append((_exact(values[best], ages, lengths[best], width, training.step), alike))
            peaks[alike] = 0
        shortest = GRID * width / 3
        width = max(width, min(ZOOM * width, training.step * np.ceil(span / GRID / training.step)))
    return found


def _first_peaks(grid: Floats) -> tuple[Ints, Floats]:
    """For each feature, the first lag at which it repeats itself about as well as at any, and how well."""
    count = grid.shape[1]
    if count < 3:
        return np.ones(len(grid), int), np.zeros(len(grid))
    spectrum = np.fft.rfft(grid, 1 << (count + count // 3 + 2).bit_length())
    sums = np.fft.irfft(spectrum.real**2 + spectrum.imag**2)[:, : count // 3 + 2]
    likeness = sums / (1 - np.arange(sums.shape[1]) / count) / np.maximum(sums[:, :1], 1e-30)
    # Subtract the shorter lags' average, since a wandering feature correlates with itself at all of them.
    rise = likeness[:, 1:] - np.cumsum(likeness[:, 1:], axis=1) / np.arange(1, sums.shape[1])
    rise = np.where(rise > 4 / count**0.5, rise, 0)
    tops = (likeness[:, 1:-1] >= likeness[:, 2:]) & (likeness[:, 1:-1] >= likeness[:, :-2])
    peaks = rise[:, :-1] * tops
    best = peaks.max(axis=1, initial=0)
    return (peaks >= tuning.FIRST_PEAK * best[:, None]).argmax(axis=1) + 1, best


def _exact(values: Floats, ages: Ints, length: float, doubt: float, step: int) -> float:
    """Refine `length`, which may be off by `doubt`, by lining up more turns of the cycle in each round."""
    seen = ~np.isnan(values)
    values, ages = values[seen], ages[seen] - ages[seen].min()
    slots, reach = min(tuning.SLOTS // 2, max(2, round(length / step))), 0.0
    while reach < ages.max():
        reach = max(4 * length, length**2 / doubt)
        rows = np.flatnonzero(ages <= reach)
        rows = rows[robust.sample(len(rows))]
        trials = length + doubt * np.linspace(-1, 1, TRIALS)
        # A whole number of steps goes first, and so wins a tie.
        trials = np.append(step * max(2, round(length / step)), trials[trials > step])
        cells = ((ages[rows] + step / 2) * (slots / trials[:, None])).astype(int) % slots
        cells = (cells + slots * np.arange(len(trials))[:, None]).ravel()
        centred = np.tile(values[rows] - values[rows].mean(), len(trials))
        sums, counts = (np.bincount(cells, part, slots * len(trials)) for part in (centred, None))
        fits = (sums**2 / np.maximum(counts, 1)).reshape(-1, slots).sum(axis=1)
        fits[0] *= 1.02
        length, doubt = float(trials[fits.argmax()]), doubt / 5
    return length
