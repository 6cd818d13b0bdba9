"""The numbers that shape what the detector learns and pages for, each beside its reason.

Times are microseconds. A spread is a feature's usual error, as a root mean square.
"""

from typing import Any, NamedTuple

from oddwatch.detect.clock import DAY, HOUR

# Refits
FIRST_ROWS = 60  # the first model needs this many rows,
SLOW_ROWS, SLOW_SPAN = 20, 18 * HOUR  # or, from a slow source, this many over this long
GROWTH = 0.4  # a young model is soon outgrown, so a refit is due once the rows have grown by this share
SET_BACK_ROWS = 200  # after this many rows from before the last refit, the clock has been set back
WINDOW_ROWS = 200  # however short `window` is, a fit gets this many steps
MOST_ROWS, MOST_CELLS = 20_000, 4_000_000  # these bound the cost of a fit,
WIDE_ROWS = 2000  # though no window is thinned below this
WHOLE_SHARE = 0.75  # of a thinned window is its latest rows, since spreads and limits need rows in sequence
RUN_ROWS = 10  # the rest comes in runs, as a counter's rate needs the row before
SAMPLE = 2000  # rows are enough for a median or a spread

# Enough to go by
FEWEST_ROWS = 10  # for a feature or a regime to be modelled
FEWEST_MOVES = 30  # to tell a direction or a spread
YOUTH = 100  # with only this many rows, limits are doubled: they have shown little of what is normal
GROWN = 4000  # rows, after which the page limit makes no allowance for features that move as one
STRUCTURE_ROWS = 200  # to look for regimes and relations
RECURRENCES = 5  # what has happened this often is something that a feature does
MARGIN = 4  # "far more than usual" is this many times as much

# Readings
ONE_WAY = 0.9  # a feature accumulates when this share of its moves go the same way
LONGEST_GAP = 100  # steps; over a longer gap, a counter's mean rate says little about its rate now
FIRST_MOVE = 5.0  # spreads, for any move of a constant: one alone is odd, and a few in a row page
QUANTUM = 0.35  # the least spread of a feature that moves in steps, so that a single step is normal
LIVELY = 0.3  # a feature that repeats itself more often than this cannot be called frozen
STEADY = 0.8  # nor one that is in a smaller share of the rows be called missing
FROZEN = 1.5  # times the page distance is what a frozen feature adds, so that it pages at once
CHURN = 2  # features come and go if they have done so at this many moments
REGULAR = 2.5  # a sawtooth's longest stay on one side is at most this many times its usual one

# Regimes
MOST_REGIMES = 12
CLUSTERS = 8  # more than there are likely to be regimes; those that touch are joined
VALLEY = 0.1  # two clusters are apart when rows are this much thinner between them than at either
PRESENCE = 0.4  # visits times share of the rows, the longest visit left out, so that one shift is no regime
COVERED = 0.8  # of the rows must be in a regime, or there are none
SAME = 0.5  # spreads; regimes nearer than this cannot be parted
MOST_PARTING, WLDA_RIDGE = 64, 0.01  # features that WLDA is given, and a ridge that keeps its ratio finite
YOUTH_SPAN = 3 * DAY  # a state that first comes later than this, and pages, is an outage

# Trends and habits
TREND_BLOCKS, TREND_SHARE = 8, 0.7  # a trend must show in this share of these parts of the window,
TREND_DAYS = 4  # which needs this many days, so that three steps can agree
SLOTS = 288  # in a cycle: five minutes of a day
RESTING = 0.05  # of rows lie at a floor or a ceiling, four times as thickly as over the range
FEWEST_TURNS = 1.9  # one to fit and one to check, give or take a gap
SMOOTHING = 1, 5, 15  # slots that a profile may be averaged over; each an odd multiple of the last
TURN_REACH = 3  # spreads that one turn may pull away from the rest
JOB_REACH = 1.2  # times that reach, for a slot to stand out by itself
HABIT_GAIN = 0.1  # a habit must explain this share of the variance of turns that it was not fitted on
CYCLE_PEAK = 0.25  # of autocorrelation, for a length to be worth trying
FIRST_PEAK = 0.8  # a shorter length wins with this share of the best peak, which may be its multiple
MOST_CYCLES = 3  # besides the day and the week; each costs a pass over the window

# The recent level
RECENT_HALF_LIFE, SLOW_HALF_LIFE = 6, 64  # rows; with the last value, they span most kinds of wandering
WANDERS = 0.15  # a feature is followed in full once its last rows explain this share of its variance
RANGE_SHARE = 0.1  # at each end is left out of a range, so that a slow departure cannot stretch it
# Margins, as shares of that range. For Gaussian noise they end 2.6, 5 and 9 spreads from the middle.
USUAL_MARGIN = 0.5  # beyond it, a jump is not followed
SLOW_MARGIN = 1.5  # for the slow average
WIDEST_MARGIN = 3.0  # beyond it, nothing is: real features stray much further than noise does
JUMP, JUMP_SHARE = 2.0, 0.999  # a jump is this many times the move that this share of rows stay within
UNDER_WAY = 2 * DAY  # a slow departure may have gone on this long unseen
HELD_DOUBT = 0.15  # of a level that is held back is added to the spread, so that a score grows gently
WAY_BACK = 7 * DAY  # for this long after an accepted change, undoing it is no news

# The spread and the band
LEAST_WIDTH = 3.0  # spreads from the expected value to the band's edge,
BAND_SHARE = 0.002  # or more, to leave only this share of values outside it
CONTRAST = 0.8  # spreads differ by load or hour only where their logs do by this; less is mostly chance
# Quantiles of load. Spreads are taken beyond the inner two, and their line ends at the outer.
LOADS = 0.01, 0.3, 0.7, 0.99
QUIETEST, QUIETEST_REGIME = 0.8, 1 / 3  # least shares of the quiet end's spread, and of that of all regimes
NOISIER = 1.5  # times the spread since an accepted change is more than chance, and is adopted
GAP, GAP_SHARE = 3, 0.9  # a gap is this many times the wait that this share of values stay within
JOB_SLOT = HOUR // 4  # a job may run this early or late
JOB_DAYS = 3  # what comes at the same time on this many days in a row is a job

# Evidence. Each kind has a least reach, which Gaussian noise seldom passes, and a weight.
SLACK = 1.0  # spreads; a smaller deviation ends a run, as two in three normal rows do
EVIDENCE_HALF_LIFE = 4  # rows
MEAN_CAP, RUN_CAP = 20.0, 8.0  # spreads that one row adds at most, so that a spike does not pass for a shift
ECHO = 0.8  # the mean counts up to this share of the run, so that noise after a fault cannot revive it
FLOORS = (4.0, 1.3, 7.5)  # of a deviation, of the mean, and of a run
WEIGHTS = (1.0, 0.7, 0.55)  # real features drift more than noise does, so their sums count for less
BLOCK, BLOCK_ROWS, BLOCKS = 8 * HOUR, 120, 16  # a block is at most this long, and a window has this many
REACH_SHARE = 0.75  # of a feature's blocks stay within its reach, which leaves room for faults in the rest
FAMILIAR, WILDEST = 0.2, 30.0  # a reach grows by this power of the largest spike, so it doubles at most
RECURRING = 0.45  # of a spike that keeps coming is within reach, so it pages, but only just
ONSET = 3.0  # spreads, at which a feature has half its weight in the distance
CROWD, MOST_DISCOUNT = 40, 2.5  # beyond so many features, each counts this much less, lest noise drown one
FAR, TABLE_FAR = 100.0, 12.0  # spreads; beyond, a deviation counts by its logarithm, and stays finite

# Relations
RELATED = 0.85  # the least rank correlation of a pair
MOST_PAIRS = 3  # each costs as much to score as twenty features
RELATION_WEIGHT = 0.6  # many relations break harmlessly
DRIFTING = 1.4  # a pair is dropped if its held-out distances are this many times its own


class Shape(NamedTuple):
    """An OC-KFD's settings. The kernel's are relative to the whitened rows, and may differ by entity."""

    ridge: float  # added to each feature's variance before whitening
    rows: int  # fitted at most
    landmarks: int
    width: Any  # sigma over the typical squared distance between rows
    blur: Any  # gamma as the variance that it adds to each axis: sigma * gamma / 2n
    linear: float  # the linear term's weight: it keeps growing where the kernel's levels off


# A large ridge, since deviations that usually move together often part harmlessly.
SERIES = Shape(ridge=4.0, rows=2000, landmarks=24, width=4.0, blur=1.0, linear=0.5)
# A wide kernel with little blur follows a smooth curve closely.
PAIR = Shape(ridge=1e-4, rows=1000, landmarks=32, width=16.0, blur=1e-4, linear=0.0)
# Unrelated records have clusters and holes, which need a narrow kernel.
TABLE = Shape(ridge=0.3, rows=4000, landmarks=768, width=0.25, blur=0.001, linear=0.05)
FOLDS = 3  # runs of rows held out in turn; neighbours in time would give one another away
WILD = 12.0  # a row with a deviation this large would swamp a covariance
MOST_JOINT = 128  # with more features, each is whitened alone, so that cost grows linearly

# The envelope, and what pages
TAIL_SHARE = 0.1  # of a series' distances is its tail
TAIL_SHAPES = -0.1, 0.5  # its Pareto shape lies between these
LINE_SHARE = 0.85  # and it rises at least this share as fast as the chi-square line
RAREST = 0.0002  # `page_at` is never a likelier row than this, so that the default envelope lies below it
PAGE_OVER_USUAL = 2.5, 5.5  # a page is this many times the median block's peak, at least and at most,
PAGE_SHARE = 0.85  # as the peaks scatter up to this quantile,
LEAST_PAGE = 4.0  # and no less than about six spreads of one feature

# Incidents
LASTING, LASTING_ROWS = HOUR, 12  # what goes on for both of these is no spike
SPIKE_ROWS = 2  # refits take what goes on for that hour, and more rows than this, as a fault
CALM, CALM_ROWS = HOUR, 6  # the shorter of these inside the envelope ends an incident,
MOST_CALM, MOST_CALM_ROWS = 2 * HOUR, 48  # or up to these if it keeps coming back
JOIN, JOIN_ROWS = HOUR // 4, 6  # a fault takes the longer of these to reach all of its features,
SPREADING = 4  # and this many times as long as it has been spreading so far
PATIENCE = 12 * HOUR  # a change that lasts this long is the new normal
MOST_NAMED = 5  # features in a blame,
LEAST_SHARE = 0.3  # each with this share of the first one's, or more
