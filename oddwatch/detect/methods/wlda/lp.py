"""The relaxation by column generation: a small linear program, and eigenvectors.

The relaxed set is the convex hull of the rank-r projectors. A linear program finds the best mix of the
projectors seen so far. Its duals weight the pairs and classes, and the trace-ratio problem under those
weights gives both the next projector and an upper bound.
"""

import highspy
import numpy as np
from numpy.typing import NDArray

from oddwatch.detect.methods.wlda.classic import trace_ratio
from oddwatch.detect.methods.wlda.problem import GAP, Problem, Relaxation, SolverError
from oddwatch.detect.rows import Floats

MAX_STEPS = 3000


class Mixer:
    """Maximise t over mixes of projectors with every pair's gap at least t and every variance at most 1.

    Few of the pairs ever bind, so a pair gets its row only once a mix has broken it.
    """

    def __init__(self, problem: Problem, scale: float, first_pair: int) -> None:
        self.problem, self.scale = problem, scale
        self.roots: list[Floats] = []
        self.gaps: list[Floats] = []  # for each root, the gap of every pair
        self.pairs: list[int] = []  # the pairs that have a row in the linear program
        self.highs = highspy.Highs()  # type: ignore[no-untyped-call]
        self.highs.setOptionValue("output_flag", False)
        self.highs.setOptionValue("presolve", "off")
        # Each solve resumes from the last basis; let HiGHS choose the primal or dual simplex to suit it.
        self.highs.setOptionValue("simplex_strategy", 0)
        self.highs.addCol(-1, 0, highspy.kHighsInf, *_entries([]))
        for _ in range(problem.classes):
            self.highs.addRow(-highspy.kHighsInf, 1, *_entries([]))
        self._add_pair(first_pair)

    def _add_pair(self, pair: int) -> None:
        self.highs.addRow(-highspy.kHighsInf, 0, *_entries([1, *(-gaps[pair] for gaps in self.gaps)]))
        self.pairs.append(pair)

    def add(self, W: Floats) -> None:
        within = self.problem.within(W)
        root = W / np.sqrt(within.max())
        # Pairs that are very far apart never bind, and their true size would only hurt the simplex.
        gaps = np.minimum(self.problem.between(root) / self.scale, 1e6)
        self.highs.addCol(0, 0, highspy.kHighsInf, *_entries([*within / within.max(), *-gaps[self.pairs]]))
        self.roots.append(root)
        self.gaps.append(gaps)

    def _run(self) -> None:
        # Late projectors are nearly alike, and can leave a basis too ill-conditioned to resume from.
        # The second try starts afresh.
        for _ in range(2):
            self.highs.run()
            status = self.highs.getModelStatus()
            if status == highspy.HighsModelStatus.kOptimal:
                return
            self.highs.clearSolver()
        raise SolverError(f"The linear program ended as {self.highs.modelStatusToString(status)!r}.")

    def solve(self) -> tuple[float, Floats, Floats]:
        """The best mix's J, and the dual weights of pairs and of classes."""
        while True:
            self._run()
            solution = self.highs.getSolution()
            t, *shares = solution.col_value
            gaps = np.sum([share * self.gaps[i] for i, share in enumerate(shares) if share > 0], axis=0)
            gaps = np.broadcast_to(gaps, len(self.gaps[0])).copy()  # the sum is empty while t is 0
            gaps[self.pairs] = np.inf
            broken = [int(pair) for pair in np.argsort(gaps)[:5] if gaps[pair] < t]
            if not broken:
                break
            for pair in broken:
                self._add_pair(pair)
        classes, duals = np.split(np.abs(solution.row_dual) + 1e-30, [self.problem.classes])
        pairs = np.bincount(self.pairs, duals, len(gaps))
        return t * self.scale, pairs / pairs.sum(), classes / classes.sum()

    def root(self) -> Floats:
        shares = self.highs.getSolution().col_value[1:]
        root = np.hstack([self.roots[i] * np.sqrt(share) for i, share in enumerate(shares) if share > 0])
        return np.asarray(root * np.sqrt(self.roots[0].shape[1] / (root**2).sum()))


def _entries(values: list[float]) -> tuple[int, NDArray[np.int32], Floats]:
    """A dense row or column as HiGHS takes it."""
    return len(values), np.arange(len(values), dtype=np.int32), np.array(values, dtype=np.float64)


def relax(problem: Problem, rank: int) -> Relaxation:
    separation = problem.between(problem.whitener())
    pair_weights = (separation.min() / separation) ** 2
    pair_weights /= pair_weights.sum()
    class_weights = np.full(problem.classes, 1 / problem.classes)
    bound, W = trace_ratio(problem, pair_weights, class_weights, rank)
    mixer = Mixer(problem, bound, int(separation.argmin()))
    # Raw duals swing widely, the more so with many classes, so each step keeps most of the best weights.
    steady = 0.8 if problem.classes <= 10 else 0.9
    for step in range(1, MAX_STEPS + 1):
        mixer.add(W)
        reached, pair_duals, class_duals = mixer.solve()
        if reached >= bound * (1 - GAP):
            return Relaxation(mixer.root(), bound, step)
        pairs = steady * pair_weights + (1 - steady) * pair_duals
        classes = steady * class_weights + (1 - steady) * class_duals
        value, W = trace_ratio(problem, pairs, classes, rank, guess=bound, ceiling=bound)
        if value < bound:
            bound, pair_weights, class_weights = value, pairs, classes
    raise SolverError(
        f"After {MAX_STEPS} steps the relaxation still lay between {reached:.6g} and {bound:.6g}. "
        "Scale the features, or raise ridge."
    )
