"""Every number that shapes what the detector learns and pages for. Times are microseconds."""

from typing import NamedTuple

from oddwatch.detect.clock import DAY, HOUR

FEWEST_ROWS = 10
FIRST_ROWS = 60
SLOW_ROWS, SLOW_SPAN = 20, 18 * HOUR
GROWTH = 0.4
WINDOW_ROWS = 200
MOST_ROWS = 20_000
WHOLE_SHARE = 0.75
RUN_ROWS = 10
MOST_CELLS = 4_000_000
WIDE_ROWS = 2000
SAMPLE = 2000
PATIENCE = 12 * HOUR
LASTING, LASTING_ROWS = HOUR, 12
CALM_ROWS = 5
MOST_CALM_ROWS = 48
WAY_BACK = 7 * DAY
ONE_WAY = 0.9
FEWEST_MOVES = 30
RECURRENCES = 5
LONGEST_GAP = 100
MARGIN = 4
LIVELY = 0.3
FIRST_MOVE = 5.0
QUANTUM = 0.35
MOST_REGIMES = 12
CLUSTERS = 8
VALLEY = 0.1
PRESENCE = 0.4
YOUTH_SPAN = 3 * DAY
SLOTS = 288
HABIT_GAIN = 0.1
CYCLE_PEAK = 0.25
MOST_CYCLES = 3
RECENT_HALF_LIFE, SLOW_HALF_LIFE = 6, 64
MOST_LAST = 1.0
YOUTH = 100
JOB_SLOT = HOUR // 4
UPPER = 0.85
USE_LOAD = USE_PROFILE = 1
SHORT_ROWS = 18
DRIFT = 0.5
JOB_SHARE = 0.5
JOB_SE = 2.5
RAR = 0.5
ENV_CALM = 1
PAGE_YOUTH = 100
JOIN_ROWS = 6
MOST_NAMED = 5
LEAST_SHARE = 0.3
FLAP = 3
TAIL_SHARE = 0.1
HEAVIEST = 0.5
RARE = 10
CALM = HOUR // 2
MOST_CALM = 4 * HOUR
MOVING = 2

class Shape(NamedTuple):
    """A distance's settings. The kernel's are relative to the whitened rows."""

    ridge: float  # added to each feature's variance before whitening
    rows: int  # fitted at most
    landmarks: int
    width: float  # sigma over the typical squared distance between rows
    blur: float  # gamma as the variance that it adds to each axis: sigma * gamma / 2n
    linear: float  # the linear term's weight: it keeps growing where the kernel's levels off

LANDMARKS = 24
SERIES = Shape(ridge=4.0, rows=2000, landmarks=LANDMARKS, width=4.0, blur=0.3, linear=0.5)
PAIR = Shape(ridge=1e-4, rows=1000, landmarks=16, width=4.0, blur=0.002, linear=0.0)
TABLE = Shape(ridge=0.3, rows=4000, landmarks=768, width=0.25, blur=0.001, linear=0.05)
WILD = 12.0
MOST_JOINT = 128
MOST_PAIRS = 3
RELATED = 0.85
RELATION_WEIGHT = 0.8
CHURN = 2
STEADY = 0.8
GROSS = 8.0
EVIDENCE_HALF_LIFE = 3
ECHO = 2.0
SLACK = 1.25
FLOOR, MEAN_FLOOR, RUN_FLOOR = 4.0, 1.35, 6.0
W_MEAN, W_RUN = 0.7, 0.8
KNEE = 12.0
REACH_SHARE = 0.75
FK = 0
PK, PM = 6, 0.8
PAGE_A, PAGE_B, PAGE_FLOOR = 2.2, 0.0, 3.0
BLOCK, BLOCKS = 4 * HOUR, 16
RANGE_SHARE, RANGE_MARGIN = 0.05, 1.25
JOB_DAYS = 3
REGULAR = 2.5
SHORT_ROWS = 12
PAGE_FLOOR = 3.6
RANGE_SHARE, RANGE_MARGIN = 0.15, 1.75
STEADY_RELATION = 0.62
PAGE_FLOOR = 2.7
RANGE_SHARE, RANGE_MARGIN = 0.1, 1.5
STEADY_RELATION = 1.4
RELATION_WEIGHT = 0.8
PAIR = Shape(ridge=1e-4, rows=1000, landmarks=32, width=16.0, blur=1e-4, linear=0.0)
MEAN_CAP = 20
ECHO = 1.0
W_LEVEL = 0
LEVEL_CAP = 1.0
LEAST_R = 0.6
FK = 0.5
PM = 0.7
EVIDENCE_HALF_LIFE = 4
MEAN_FLOOR = 1.2
BLOCK = 120
FORCE = 0
BK = 2
W_RUN = 0.55
SLACK = 1.0
FLAP = 2
MOST_CALM = 2 * HOUR
LOAD_MIN = 0.7
JOB_MIN = 0.5
JOB_SE = 3
FK = 0
FORCE = 1
KNEE = 8
PAGE_A = 2.6
PM = 0.85
PAGE_FLOOR = 2.9
BLOCK, BLOCK_ROWS = 8 * HOUR, 120
KNEE = 12
RELATION_WEIGHT = 0.55
FORCE = 3
PAGE_FLOOR = 3.2
