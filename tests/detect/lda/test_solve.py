import subprocess
import sys

import cvxpy
import numpy as np
import pytest

from oddwatch.detect.methods.wlda import classic, convex, lp
from oddwatch.detect.methods.wlda.problem import pose
from oddwatch.detect.methods.wlda.solve import SolverError, solve
from tests.detect.lda import oracles

GENERAL = ["lp", "sdp", "greedy"]


def projector(result):
    return result.components.T @ result.components


@pytest.mark.parametrize("solver", GENERAL)
@pytest.mark.parametrize(("features", "rank"), [(2, 1), (3, 1), (3, 2)])
@pytest.mark.parametrize("count", [2, 3, 4, 6])
def test_reaches_the_brute_force_optimum(solver, features, rank, count):
    X, y = oracles.classes(count + features, count, features)
    best = oracles.brute_force(X, y, rank)
    result = solve(X, y, rank, solver, ridge=0)
    assert result.ratio == pytest.approx(oracles.ratio(X, y, result.components))
    assert 0.997 * best <= result.ratio <= 1.02 * best
    assert result.bound >= best * (1 - 1e-9)


@pytest.mark.parametrize("solver", GENERAL)
@pytest.mark.parametrize("seed", range(4))
def test_bound_is_the_optimum_of_the_relaxation(solver, seed):
    X, y = oracles.classes(seed, 3 + seed, 7)
    rank, ridge = 1 + seed % 3, 0.2 * (seed % 2)
    result = solve(X, y, rank, solver, ridge)
    assert 1 - 1e-5 <= result.bound / oracles.relaxed_optimum(X, y, rank, ridge) <= 1.00101
    assert result.ratio == pytest.approx(oracles.ratio(X, y, result.components, ridge))


@pytest.mark.parametrize("backend", ["SCS", "CLARABEL"])
def test_both_cvxpy_backends_agree_with_the_linear_programs(backend):
    problem, _, shares = pose(*oracles.classes(0, 5, 8), 1e-6)
    found = [convex.relax_with(backend, problem, 2, classic.lda(problem, shares, 2)), lp.relax(problem, 2)]
    assert found[0].bound == pytest.approx(found[1].bound, rel=1.1e-3)
    for relaxation in found:
        values = np.linalg.eigvalsh(relaxation.root @ relaxation.root.T)
        assert values.sum() == pytest.approx(2)
        assert values.max() <= 1.001
        assert problem.ratio(relaxation.root) == pytest.approx(relaxation.bound, rel=1.1e-3)


@pytest.mark.parametrize("seed", range(12))
def test_never_below_either_average_criterion(seed):
    X, y = oracles.classes(seed, 4 + seed % 3, 8)
    X, y, rank = X[25:], y[25:], 1 + seed // 4
    result = solve(X, y, rank, GENERAL[seed % 3], ridge=0)
    for rival in (oracles.lda, oracles.trace_ratio_lda):
        assert result.ratio >= oracles.ratio(X, y, rival(X, y, rank)) * (1 - 1e-6)
    assert result.ratio <= result.bound
    np.testing.assert_allclose(result.components @ result.components.T, np.eye(rank), atol=1e-10)


def test_improves_on_top_eigenvectors_that_fall_short():
    X, y = oracles.classes(0, 6, 20, rows=100)
    problem, _, _ = pose(X, y, 1e-6)
    assert solve(X, y, 2).ratio > 2 * problem.ratio(lp.relax(problem, 2).top(2))


def test_greedy_steps_alone_climb_from_a_poor_start_to_the_two_class_optimum():
    X, y = oracles.classes(3, 2, 6)
    problem, _, _ = pose(X, y, 0)
    start, best = np.eye(6)[:, [3]], solve(X, y, ridge=0).bound
    assert problem.ratio(start) < best / 2
    assert problem.ratio(convex.greedy(problem, 1, start)) == pytest.approx(best, rel=5e-3)


def test_each_greedy_column_is_the_best_given_those_before():
    problem, _, _ = pose(*oracles.classes(1, 2, 3), 0)
    W = convex.greedy(problem, 2, np.eye(3))
    np.testing.assert_allclose(W.T @ W, np.eye(2), atol=1e-9)
    third = np.cross(*W.T)
    turns = [np.cos(angle) * W[:, 1] + np.sin(angle) * third for angle in np.linspace(0, np.pi, 500)]
    assert problem.ratio(W) >= 0.99 * max(problem.ratio(np.column_stack([W[:, 0], w])) for w in turns)


@pytest.mark.parametrize("solver", ["two_class", *GENERAL])
def test_two_classes_of_equal_covariance_give_lda(solver):
    X = oracles.classes(0, 1, 5)[0]
    X, y = np.vstack([X, X + np.arange(5)]), np.repeat([0, 1], 40)
    assert abs(solve(X, y, solver=solver, ridge=0).components @ oracles.lda(X, y, 1).T) == pytest.approx(1)


@pytest.mark.parametrize("seed", range(6))
def test_two_class_form_is_exact(seed):
    X, y = oracles.classes(seed, 2, 4)
    X[y == 1] *= 1 + seed % 3 * 5  # with one class much the wider, the optimum is at an end
    result = solve(X, y, ridge=0)
    assert result.solver == "two_class"
    assert result.ratio == pytest.approx(result.bound, rel=1e-8)
    assert result.ratio == pytest.approx(oracles.relaxed_optimum(X, y, 1), rel=1e-4)


@pytest.mark.parametrize("solver", GENERAL)
def test_fewer_rows_than_features_matches_the_problem_over_all_features(solver):
    X, y = oracles.classes(0, 3, 20, rows=4)
    result = solve(X, y, 1, solver, ridge=0.1)
    assert result.bound == pytest.approx(oracles.relaxed_optimum(X, y, 1, 0.1), rel=1.1e-3)
    assert result.ratio == pytest.approx(oracles.ratio(X, y, result.components, 0.1))
    assert np.linalg.matrix_rank(np.vstack([X - X.mean(axis=0), result.components]), tol=1e-8) == 11


@pytest.mark.parametrize(("count", "features", "rank"), [(6, 200, 5), (40, 6, 3)])
def test_many_features_or_classes(count, features, rank):
    X, y = oracles.classes(0, count, features, rows=features + 20)
    result = solve(X, y, rank, ridge=0)
    assert result.ratio == pytest.approx(oracles.ratio(X, y, result.components))
    assert oracles.ratio(X, y, oracles.lda(X, y, rank)) < result.ratio <= result.bound


@pytest.mark.parametrize("change", ["rotate", "shuffle", "rename", "rescale"])
@pytest.mark.parametrize("seed", range(4))
def test_invariance(change, seed):
    rng = np.random.default_rng(seed)
    X, y = oracles.classes(seed, 3 + seed, 6)
    before, turn = solve(X, y, 2), np.eye(6)
    if change == "rotate":
        turn = np.linalg.qr(rng.normal(size=(6, 6)))[0]
        X = X @ turn
    elif change == "shuffle":
        order = rng.permutation(len(X))
        X, y = X[order], y[order]
    elif change == "rename":
        y = np.array(list("zebrag"))[y]
    else:
        X = 1e-9 * (X + 1e4)
    after = solve(X, y, 2)
    assert (after.ratio, after.bound) == pytest.approx((before.ratio, before.bound), rel=1e-3)
    np.testing.assert_allclose(turn @ projector(after) @ turn.T, projector(before), atol=0.01)


def test_repeats_exactly():
    X, y = oracles.classes(0, 6, 10)
    np.testing.assert_array_equal(solve(X, y, 2).components, solve(X, y, 2).components)


@pytest.mark.parametrize("ridge", [0, 1e-6])
def test_constant_features_get_no_weight_and_copies_share_theirs(ridge):
    X, y = oracles.classes(0, 4, 4)
    wider = np.column_stack([X[:, 0] / 2**0.5, X[:, 0] / 2**0.5 + 1e6, X[:, 1:], np.full(len(X), 1e18)])
    result = solve(wider, y, ridge=ridge)
    assert result.ratio == pytest.approx(solve(X, y, ridge=ridge).ratio, rel=2e-3)
    np.testing.assert_allclose(result.components[:, -1], 0, atol=1e-12)
    np.testing.assert_allclose(result.components[:, 0], result.components[:, 1], atol=1e-8)


def test_one_direction_does_not_depend_on_units_without_a_ridge():
    X, y = oracles.classes(2, 3, 4)
    plain, scaled = solve(X, y, 1, ridge=0), solve(X * [1e3, 1, 1e-2, 10], y, 1, ridge=0)
    assert (scaled.ratio, scaled.bound) == pytest.approx((plain.ratio, plain.bound), rel=3e-3)


@pytest.mark.parametrize("solver", GENERAL)
@pytest.mark.parametrize("count", [2, 3])
def test_a_class_of_one_row(solver, count):
    X, y = (part[39:] for part in oracles.classes(0, count, 2))
    best = oracles.brute_force(X, y, 1)
    assert solve(X, y, 1, solver, ridge=0).ratio == pytest.approx(best, rel=3e-3)
    assert solve(X, y, 1, ridge=0).ratio == pytest.approx(best, rel=3e-3)


def test_classes_with_the_same_mean_are_named():
    X, y = oracles.classes(0, 3, 4)
    X[y == 2] += X[y == 0].mean(axis=0) - X[y == 2].mean(axis=0)
    with pytest.raises(ValueError, match="'idle' and 'off' have the same mean"):
        solve(X + 1e7, np.array(["idle", "busy", "off"])[y])


@pytest.mark.parametrize(
    ("X", "y", "settings", "cause"),
    [
        (np.eye(3), [0, 0, 0], {}, "one class"),
        (np.ones((4, 2)), [0, 0, 1, 1], {}, "same mean"),
        (np.eye(3), [0, 1, 2], {}, "No class has any spread"),
        (np.eye(6), [0, 0, 0, 1, 1, 1], {"ridge": 0}, "unbounded"),
        (np.arange(8.0).reshape(4, 2), [0, 0, 1, 1], {"n_components": 2}, "only 1 direction"),
        (np.eye(6), [0, 0, 1, 1, 2, 2], {"solver": "two_class"}, "needs two classes"),
        (np.arange(402.0)[:, None], np.arange(402) // 2, {}, "at most 200"),
        (np.eye(200), np.arange(200) // 2, {"solver": "sdp"}, "too many for solver='sdp'"),
    ],
)
def test_refusals_name_the_cause(X, y, settings, cause):
    with pytest.raises(ValueError, match=cause):
        solve(X, np.array(y), **settings)


def test_a_simplex_that_loses_its_way_starts_afresh(data):
    images, rng = np.load(data / "classes" / "coil20.npz"), np.random.default_rng(1)
    X, y = images["X"], images["y"]
    train = np.concatenate([rng.permutation(np.flatnonzero(y == k))[:4] for k in np.unique(y)])
    result = solve(X[train], y[train])
    assert result.ratio == pytest.approx(result.bound, rel=2e-3)


def test_linear_programs_that_do_not_converge_raise(monkeypatch):
    monkeypatch.setattr(lp, "MAX_STEPS", 2)
    with pytest.raises(SolverError, match="After 2 steps"):
        solve(*oracles.classes(0, 5, 8))


@pytest.mark.parametrize("solver", ["sdp", "greedy"])
def test_a_cvxpy_solver_that_stops_early_raises(monkeypatch, solver):
    real = cvxpy.Problem.solve

    def starved(self, solver, **_):
        return real(self, solver=solver, **{"max_iters" if solver == "SCS" else "max_iter": 2})

    monkeypatch.setattr(cvxpy.Problem, "solve", starved)
    with pytest.raises(SolverError):
        solve(*oracles.classes(0, 5, 8), 2, solver)


def test_clarabel_takes_over_when_scs_fails(monkeypatch):
    real = cvxpy.Problem.solve

    def without_scs(self, solver, **options):
        if solver == "SCS":
            raise cvxpy.SolverError
        return real(self, solver=solver, **options)

    monkeypatch.setattr(cvxpy.Problem, "solve", without_scs)
    X, y = oracles.classes(0, 4, 5)
    assert solve(X, y, 2, "sdp").bound == pytest.approx(solve(X, y, 2).bound, rel=1.1e-3)


def test_the_plain_functions_load_neither_scikit_learn_nor_cvxpy():
    script = """
import sys, numpy as np
from oddwatch.detect.methods.ockfd.selection import select
from oddwatch.detect.methods.wlda.solve import solve
X = np.random.default_rng(0).normal(size=(60, 3))
select(X), solve(X, np.arange(60) % 2)
assert "scipy" not in sys.modules
solve(X, np.arange(60) % 5, 2)
assert not {"sklearn", "cvxpy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
