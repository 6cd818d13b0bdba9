"""Worst-case LDA's quantities straight from their definitions, sharing no code with the package."""

from itertools import combinations

import numpy as np
from scipy.linalg import eigh


def classes(seed, count, features, rows=40):
    """Gaussian classes, each with a covariance of its own."""
    rng = np.random.default_rng(seed)
    parts = [
        rng.normal(size=(rows, features)) @ rng.normal(size=(features, features)) / np.sqrt(features)
        + 1.5 * rng.normal(size=features)
        for _ in range(count)
    ]
    return np.vstack(parts), np.repeat(np.arange(count), rows)


def scatters(X, y, ridge=0.0):
    groups = [X[y == name] for name in np.unique(y)]
    within = np.array([np.atleast_2d(np.cov(group.T, bias=True)) for group in groups])
    within += ridge * np.mean([np.diag(S) for S in within]) * np.eye(X.shape[1])
    gaps = [a.mean(axis=0) - b.mean(axis=0) for a, b in combinations(groups, 2)]
    return np.array([np.outer(gap, gap) for gap in gaps]), within


def ratio(X, y, components, ridge=0.0):
    between, within = scatters(X, y, ridge)
    M = components.T @ components
    return (between * M).sum(axis=(1, 2)).min() / (within * M).sum(axis=(1, 2)).max()


def brute_force(X, y, rank):
    """The best J on a fine grid: over directions, or in three dimensions over planes by their normals."""
    if X.shape[1] == 2:
        angle = np.linspace(0, np.pi, 20_000)
        directions = np.column_stack([np.cos(angle), np.sin(angle)])
    else:
        height = (np.arange(200_000) + 0.5) / 200_000
        angle, radius = np.arange(200_000) * np.pi * (3 - np.sqrt(5)), np.sqrt(1 - height**2)
        directions = np.column_stack([radius * np.cos(angle), radius * np.sin(angle), height])

    def traces(matrices):
        along = np.array([((directions @ S) * directions).sum(axis=1) for S in matrices])
        return along if rank == 1 else np.trace(matrices, axis1=1, axis2=2)[:, None] - along

    between, within = scatters(X, y)
    return (traces(between).min(axis=0) / traces(within).max(axis=0)).max()


def average_scatters(X, y):
    residuals = np.vstack([X[y == name] - X[y == name].mean(axis=0) for name in np.unique(y)])
    within = residuals.T @ residuals / len(X)
    return np.cov(X.T, bias=True) - within, within


def lda(X, y, rank):
    return np.linalg.qr(eigh(*average_scatters(X, y))[1][:, -rank:])[0].T


def trace_ratio_lda(X, y, rank):
    between, within = average_scatters(X, y)
    value = 0.0
    for _ in range(50):
        W = eigh(between - value * within)[1][:, -rank:]
        value = np.trace(W.T @ between @ W) / np.trace(W.T @ within @ W)
    return W.T


def relaxed_optimum(X, y, rank, ridge=0.0):
    """One semidefinite program over all the features, with M scaled so that the widest variance is 1."""
    import cvxpy as cp

    between, within = scatters(X, y, ridge)
    M, t = cp.Variable((X.shape[1],) * 2, PSD=True), cp.Variable()
    constraints = [cp.trace(S @ M) >= t for S in between] + [cp.trace(S @ M) <= 1 for S in within]
    constraints.append(cp.trace(M) / rank * np.eye(X.shape[1]) >> M)
    return cp.Problem(cp.Maximize(t), constraints).solve(solver="SCS", eps=1e-7)
