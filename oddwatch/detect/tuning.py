"""The numbers that shape what the detector learns and pages for, each beside its reason.

Times are microseconds. A step is the usual time between rows. A spread is a feature's usual error, as a root
mean square. A turn is one pass through a cycle, and a slot is a part of the cycle. A block is a run of rows
whose peak is taken. A reach is how far a feature goes when nothing is wrong.
"""

from typing import Any, NamedTuple

from oddwatch.detect.clock import DAY, HOUR

# Refits
FIRST_ROWS = 60  # the first model needs this many rows
SLOW_ROWS, SLOW_SPAN = 20, 18 * HOUR  # a slow source needs only this many rows, if they span this long
GROWTH = 0.4  # a young model is soon outgrown, so a refit is due once the rows have grown by this share
SET_BACK_ROWS = 200  # after this many rows from before the last refit, the clock has been set back
WINDOW_ROWS = 200  # however short `window` is, a fit gets this many steps
MOST_ROWS, MOST_CELLS = 20_000, 4_000_000  # these bound the cost of a fit
WIDE_ROWS = 2000  # however many features there are, a fit may take this many rows
WHOLE_SHARE = 0.75  # the latest rows' share of a thinned window: spreads and limits need unbroken rows
RUN_ROWS = 10  # older rows are sampled in runs this long, as a counter's rate needs the row before
SAMPLE = 2000  # a median or a spread is estimated from a sample of this many rows

# How much data is enough
FEWEST_ROWS = 10  # a feature or a regime needs this many rows to be modelled
FEWEST_MOVES = 30  # a direction or a spread is estimated only from this many values or more
YOUTH = 100  # a model with few rows has wider limits: at this many, its margins are doubled
GROWN = 4000  # from this many rows, the page limit no longer allows for correlated features
FIRST_DAY = 0.25  # at first the page limit is raised by this power of the number of features that move as one
STRUCTURE_ROWS = 200  # regimes and relations are looked for from this many rows
RECURRENCES = 5  # an event that has happened this often counts as the feature's normal behaviour
MARGIN = 4  # "far more than usual" is this many times as much

# Readings
ONE_WAY = 0.9  # a feature accumulates when this share of its moves go the same way
LONGEST_GAP = 100  # steps; over a longer gap, a counter's mean rate says little about its rate now
FIRST_MOVE = 5.0  # any move of a constant counts as this many spreads: one is odd, and a few page
QUANTUM = 0.35  # the least spread of a feature that moves in steps, so that a single step is normal
LIVELY = 0.3  # a feature that repeats itself more often than this cannot be called frozen
STEADY = 0.8  # a feature that is in a smaller share of the rows is never reported as missing
FROZEN = 1.5  # a frozen feature adds this multiple of the page distance, so that it pages at once
CHURN = 2  # features count as coming and going once some have left at this many separate times
REGULAR = 2.5  # a sawtooth's longest stay on one side is at most this many times its usual one

# Regimes
MOST_REGIMES = 12
CLUSTERS = 8  # more than there are likely to be regimes; those that touch are joined
VALLEY = 0.1  # two clusters are separate if the density between them is under this share of either's
PRESENCE = 0.4  # a regime's least visits x share of rows, without its longest visit: one shift is no regime
COVERED = 0.8  # regimes are used only if they cover this share of the rows
SAME = 0.5  # regimes closer than this many spreads are merged
MOST_PARTING, WLDA_RIDGE = 64, 0.01  # the most features that WLDA gets, and a ridge to keep J finite
YOUTH_SPAN = 3 * DAY  # a state that first appears after this long, and pages, is an outage and no regime

# Trends and habits
TREND_BLOCKS, TREND_SHARE = 8, 0.7  # a trend must show in this share of this many parts of the window
TREND_DAYS = 4  # a trend needs this many days, so that three day-to-day changes can agree
SLOTS = 288  # slots in a cycle; in a day, each is five minutes
RESTING = 0.05  # a floor or ceiling has this share of rows, packed MARGIN times as densely as the rest
FEWEST_TURNS = 1.9  # a habit needs two turns, less a small gap: one to fit and one to check
SMOOTHING = 1, 5, 15  # slots that a profile may be averaged over; each an odd multiple of the last
TURN_REACH = 3  # a turn's values are clipped to this many spreads from the median turn
JOB_REACH = 1.2  # a slot counts as a scheduled job if it stands out by this multiple of that limit
HABIT_GAIN = 0.1  # a habit must explain this share of the variance of turns that it was not fitted on
CYCLE_PEAK = 0.25  # a cycle length is tried only if its autocorrelation exceeds this
FIRST_PEAK = 0.8  # a shorter length with this share of the best peak wins, as the best may be its multiple
MOST_CYCLES = 3  # cycles besides the day and the week; each costs a pass over the window

# The recent level
RECENT_HALF_LIFE, SLOW_HALF_LIFE = 6, 64  # rows; with the last value, they span most kinds of wandering
WANDERS = 0.15  # a feature is followed in full once its last rows explain this share of its variance
RANGE_SHARE = 0.1  # a range leaves out this share at each end, so a slow departure cannot stretch it
# Margins, as shares of that range. For Gaussian noise they end 2.6, 5 and 9 spreads from the middle.
USUAL_MARGIN = 0.5  # the level does not follow a jump beyond this margin
SLOW_MARGIN = 1.5  # the slow average is clipped to this margin
WIDEST_MARGIN = 3.0  # the level never follows beyond this; real features stray much further than noise
JUMP, JUMP_SHARE = 2.0, 0.999  # a jump is this many times the move that this share of rows stay within
UNDER_WAY = 2 * DAY  # a slow departure may have gone on this long unseen
HELD_DOUBT = 0.15  # this share of a held-back level is added to the spread, so a score grows gently
WAY_BACK = 7 * DAY  # for this long after an accepted change, a return to the old level is normal

# The spread and the band
LEAST_WIDTH = 3.0  # the band reaches at least this many spreads from the expected value
BAND_SHARE = 0.002  # the band is widened until only this share of values lies beyond each edge
CONTRAST = 0.8  # a spread varies with load or hour only if its log differs by this; less is chance
# Load quantiles. Spreads are measured below the second and above the third; the outer two bound the line.
LOADS = 0.01, 0.3, 0.7, 0.99
QUIETEST, QUIETEST_REGIME = 0.8, 1 / 3  # a spread's floor, as a share of that at quiet load; and overall
NOISIER = 1.5  # a spread that has grown by this factor since an accepted change is adopted
GAP, GAP_SHARE = 3, 0.9  # a gap is this many times the wait that this share of values stay within
JOB_SLOT = HOUR // 4  # a job may run this early or late
JOB_DAYS = 3  # a peak at the same time on this many days in a row is a scheduled job

# Evidence has three kinds: a deviation, the moving mean of deviations, and a run of them.
SLACK = 1.0  # spreads; a smaller deviation ends a run, as two in three normal rows do
EVIDENCE_HALF_LIFE = 4  # rows
MEAN_CAP, RUN_CAP = 20.0, 8.0  # one row adds at most this many spreads, so a spike is not a shift
ECHO = 0.8  # the mean counts up to this share of the run, so that noise after a fault cannot revive it
FLOORS = (4.0, 1.3, 7.5)  # each kind's least reach, which Gaussian noise seldom passes
WEIGHTS = (1.0, 0.7, 0.55)  # real features drift more than noise does, so their sums count for less
BLOCK, BLOCK_ROWS, BLOCKS = 8 * HOUR, 120, 16  # a block's longest time, its most rows, and the fewest blocks
REACH_SHARE = 0.75  # a reach covers this share of the blocks' peaks; the others may hold faults
FAMILIAR, WILDEST = 0.2, 30.0  # a reach grows by this power of the largest spike, so it doubles at most
RECURRING = 0.45  # a reach covers this share of a recurring spike, so the spike pages, but only just
ONSET = 3.0  # at this many spreads, a feature has half its weight in the distance
CROWD, MOST_DISCOUNT = 40, 2.5  # past 40 features each is discounted, so noise cannot drown a fault
FAR, TABLE_FAR = 100.0, 12.0  # beyond this many spreads, a deviation counts by its logarithm

# Relations
RELATED = 0.85  # the least rank correlation of a pair
MOST_PAIRS = 3  # each costs as much to score as twenty features
RELATION_WEIGHT = 0.6  # a broken relation counts less than a deviation, since many are harmless
DRIFTING = 1.4  # a pair is dropped if its held-out distances are this many times its fitted ones


class Shape(NamedTuple):
    """An OC-KFD's settings. The kernel's are relative to the whitened rows, and may differ by entity."""

    ridge: float  # added to each feature's variance before whitening
    rows: int  # the most rows that are fitted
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
FOLDS = 3  # rows are held out in this many unbroken runs, since neighbouring rows are too alike
WILD = 12.0  # a row with a deviation this large would swamp a covariance
MOST_JOINT = 128  # with more features, each is whitened alone, so that cost grows linearly

# The envelope, and what pages
TAIL_SHARE = 0.1  # the tail is fitted to this share of the largest distances
TAIL_SHAPES = -0.1, 0.5  # the bounds of the tail's Pareto shape
LINE_SHARE = 0.85  # the tail rises at least this share as fast as the chi-square line
RAREST = 0.0002  # `page_at` is at least this rare, so that it lies above the default envelope
PAGE_OVER_USUAL = 2.5, 5.5  # the page limit lies between these multiples of the median block's peak
PAGE_SHARE = 0.85  # the further this quantile of the peaks is above their median, the higher the multiple
LEAST_PAGE = 4.0  # the lowest page limit, which equals about six spreads of one feature

# Incidents
LASTING, LASTING_ROWS = HOUR, 12  # oddness that lasts this long and this many rows is not a spike
SPIKE_ROWS = 2  # refits leave out an incident that lasted over LASTING and over this many rows
SPIKE_SHARE = 0.02  # of the window, at most; a longer spike would sway what is learnt of the other rows
CALM, CALM_ROWS = HOUR, 6  # an incident ends after the shorter of these inside the envelope
MOST_CALM, MOST_CALM_ROWS = 2 * HOUR, 48  # an incident that keeps coming back needs up to this much calm
JOIN, JOIN_ROWS = HOUR // 4, 6  # odd features join a new incident for the longer of these
SPREADING = 4  # that time grows by this multiple of the incident's age when a feature last joined
PATIENCE = 12 * HOUR  # a change that lasts this long is the new normal
MOST_NAMED = 5  # a blame names at most this many features
LEAST_SHARE = 0.3  # a feature is named only if it has this share of the first one's blame
