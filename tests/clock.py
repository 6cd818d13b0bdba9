from oddwatch.clock import SECOND, Clock

START = 1_750_000_000 * SECOND


class FakeClock(Clock):
    """Time passes only when the test says so."""

    def __init__(self, now=START):
        self.wall, self.seconds = now, 1000.0

    def now(self):
        return self.wall

    def ticks(self):
        return self.seconds

    def sleep(self, seconds):
        self.wall += round(seconds * SECOND)
        self.seconds += seconds
