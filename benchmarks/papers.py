"""Repeats the experiments of the WLDA and OC-KFD papers, and prints the tables of docs/methods.md.

python benchmarks/papers.py --data DATA [--plot docs/img/sunglasses.png] [PART ...]
"""

import argparse
import time
from itertools import product
from pathlib import Path

import numpy as np
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from threadpoolctl import threadpool_limits

from oddwatch import OCKFD, WLDA
from oddwatch.detect.methods.ockfd.kernel import typical_distance
from oddwatch.detect.methods.wlda import classic, convex, lp
from oddwatch.detect.methods.wlda.problem import SolverError, pose
from oddwatch.detect.methods.wlda.solve import RIDGE

UCI = ["balance", "diabetes", "heart", "iris", "liver", "sonar", "spambase", "waveform21", "wine"]
IMAGES = ["orl-faces", "coil20"]
REPEATS = 10
WIDTHS = ["auto", 1000]  # numbers are multiples of the median squared distance


def header(*names):
    print()
    row(*names)
    row(*["---"] * len(names))


def row(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def load(folder, name):
    with np.load(folder / "classes" / f"{name}.npz") as file:
        return file["X"].astype(float), file["y"]


def split(name, X, y, seed):
    if name in IMAGES:
        rng = np.random.default_rng(seed)
        train = np.concatenate([rng.permutation(np.flatnonzero(y == k))[:4] for k in np.unique(y)])
        return X.reshape(len(X), -1), train, np.setdiff1d(np.arange(len(y)), train)
    train, test = train_test_split(np.arange(len(y)), train_size=0.7, stratify=y, random_state=seed)
    return StandardScaler().fit(X[train]).transform(X), train, test


def trace_ratio_lda(X, y, rank, ridge):
    problem, axes, shares = pose(X, y, ridge)
    return axes @ classic.trace_ratio(problem, classic.pair_shares(problem, shares), shares, rank)[1]


def neighbours(options):
    header("Set", "Classes", "No projection", "LDA", "Trace-ratio LDA", "WLDA", "`ratio_ / bound_`")
    for name, ridge in [(name, RIDGE) for name in UCI + IMAGES] + [(name, 1.0) for name in IMAGES]:
        raw, y = load(options.data, name)
        errors, reached = [], []
        for seed in range(REPEATS):
            X, train, test = split(name, raw, y, seed)
            wlda = WLDA(ridge=ridge).fit(X[train], y[train])
            views = [
                X,
                LinearDiscriminantAnalysis().fit(X[train], y[train]).transform(X),
                X @ trace_ratio_lda(X[train], y[train], len(wlda.components_), ridge),
                wlda.transform(X),
            ]
            errors.append(
                [1 - KNeighborsClassifier(1).fit(Z[train], y[train]).score(Z[test], y[test]) for Z in views]
            )
            reached.append(wlda.ratio_ / wlda.bound_)
        cells = [f"{100 * column.mean():.1f} ± {100 * column.std():.1f}" for column in np.transpose(errors)]
        row(name if ridge == RIDGE else f"{name}, `ridge=1`", len(set(y)), *cells, f"{np.mean(reached):.3f}")


def timed(function, *arguments):
    """The result, or None if the solver fails, and the processor time taken."""
    start = time.process_time()
    try:
        result = function(*arguments)
    except SolverError:
        result = None
    return result, time.process_time() - start


def random_classes(seed, features, count=6):
    rng, rows = np.random.default_rng(seed), 2 * features
    parts = [
        rng.normal(size=(rows, features)) @ rng.normal(size=(features, features)) / np.sqrt(features)
        + rng.normal(size=features)
        for _ in range(count)
    ]
    return np.vstack(parts), np.repeat(np.arange(count), rows)


def solvers(options):
    WLDA(1).fit(*random_classes(0, 50))  # so that no timing includes an import
    header(
        "Features", "r", "`lp`", "SCS / `lp`", "Clarabel / `lp`", "Whole fit", "Top eigenvectors", "`ratio_`"
    )
    for features, rank in (50, 5), (50, 2), (200, 5):
        results, slower = [], {"SCS": [], "CLARABEL": []}
        for seed in range(5):
            X, y = random_classes(seed, features)
            problem, _, shares = pose(X, y, RIDGE)
            relaxation, quick = timed(lp.relax, problem, rank)
            wlda, whole = timed(WLDA(rank).fit, X, y)
            top = problem.ratio(relaxation.top(rank))
            results.append([quick, whole, top / wlda.bound_, wlda.ratio_ / wlda.bound_])
            for backend, ratios in slower.items():
                if features == 50 and (backend == "SCS" or seed == 0):
                    start = classic.lda(problem, shares, rank)
                    other, slow = timed(convex.relax_with, backend, problem, rank, start)
                    ratios.append(slow / quick if other else np.nan)
        quick, whole, top, reached = np.median(results, axis=0)
        cells = [f"{np.median(r):.1f}".replace("nan", "failed") if r else "not run" for r in slower.values()]
        row(features, rank, f"{quick:.3f} s", *cells, f"{whole:.2f} s", f"{top:.2f}", f"{reached:.2f}")


def paintings():
    """Masks for a 56 x 46 face."""
    down, across = np.mgrid[:56, :46]
    aside = np.abs(across - 22.5)
    lenses = ((down - 25) / 5) ** 2 + ((aside - 8.5) / 7.5) ** 2 < 1
    return {
        "Two lenses": lenses | ((down == 23) & (aside < 20)),
        "Full band": (abs(down - 24.5) < 6) & (aside < 19),
    }


def sunglasses(options):
    faces, _ = load(options.data, "orl-faces")
    header(
        "Painting",
        "`sigma`",
        "Both outside",
        "Painted faces outside",
        "Among the top two",
        "Clean faces outside",
    )
    first = {}
    for width, (name, mask) in product(WIDTHS, paintings().items()):
        marks, top = [], 0
        for seed in range(REPEATS):
            painted = faces[np.random.default_rng(seed).choice(400, 2, replace=False)] * ~mask
            X = PCA(10, random_state=0).fit_transform(np.vstack([faces, painted]).reshape(402, -1))
            model = OCKFD(width if width == "auto" else width * typical_distance(X)).fit(X)
            distances = model.mahalanobis(X)
            marks.append(model.predict(X) == -1)
            top += (np.argsort(distances)[-2:] >= 400).sum()
            first.setdefault(name, (model.quantile_plot_, np.argsort(np.argsort(distances))[400:]))
        false, found = np.split(np.array(marks), [400], axis=1)
        both, each = f"{found.all(axis=1).sum()} of {REPEATS}", f"{found.sum()} of {found.size}"
        row(name, width, both, each, f"{top} of {found.size}", f"{false.sum(axis=1).mean():.1f} of 400")
    if options.plot:
        draw(first, options.plot)


def draw(plots, path):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(9, 3.8), layout="constrained")
    for axes, (name, (plot, painted)) in zip(figure.subplots(1, 2, sharey=True), plots.items(), strict=True):
        axes.fill_between(plot.quantiles, plot.lower, plot.upper, color="0.88", label="99% envelope")
        axes.plot(plot.quantiles, plot.line, color="0.4", linewidth=1, label="Huber line")
        axes.axhline(plot.limit, color="0.4", linewidth=1, linestyle=":", label="limit")
        axes.plot(plot.quantiles, plot.distances, ".", markersize=4, label="face")
        axes.plot(plot.quantiles[painted], plot.distances[painted], "D", color="C3", label="with sunglasses")
        axes.set(title=name, xlabel="chi-square quantile")
    figure.axes[0].set_ylabel("squared Mahalanobis distance")
    figure.axes[0].legend(loc="lower right", frameon=False)
    figure.savefig(path, dpi=100)


def ring(rng, n):
    angle = rng.uniform(0, 2 * np.pi, n)
    return np.column_stack([np.cos(angle), np.sin(angle)]) * rng.normal(1, 0.08, (n, 1))


def envelope(options):
    shapes = {
        "Gaussian, 5 features": lambda rng, n: rng.normal(size=(n, 5)),
        "Gaussian, 50 features": lambda rng, n: rng.normal(size=(n, 50)),
        "Two clusters, 3 features": lambda rng, n: rng.normal(size=(n, 3)) + 6 * rng.integers(0, 2, (n, 1)),
        "Ring, 2 features": ring,
        "Student's t(5), 4 features": lambda rng, n: rng.standard_t(5, (n, 4)),
    }
    header("Rows", "Planted", "Planted rows marked", "Clean rows marked", "New clean rows marked")
    for name, sample in shapes.items():
        for count in 0, 5:
            shares = []
            for seed in range(5):
                rng = np.random.default_rng(seed)
                X = sample(rng, 400)
                planted = rng.normal(size=(count, X.shape[1]))
                planted *= (np.sqrt(X.shape[1]) + 5) / np.linalg.norm(planted, axis=1, keepdims=True)
                X = np.vstack([X, X.mean(axis=0) + planted * X.std(axis=0)])
                model = OCKFD().fit(X)
                marks, new = model.predict(X) == -1, model.predict(sample(rng, 2000)) == -1
                shares.append([marks[400:].sum(), marks[:400].mean(), new.mean()])
            found, clean, fresh = np.mean(shares, axis=0)
            row(name, count, f"{found / count:.0%}" if count else "", f"{clean:.1%}", f"{fresh:.1%}")


def main():
    parts = {part.__name__: part for part in (neighbours, solvers, sunglasses, envelope)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)}; all by default")
    parser.add_argument("--data", type=Path, required=True, help="the folder that holds classes/*.npz")
    parser.add_argument("--plot", type=Path, help="where to save the sunglasses quantile plot")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(parts):
        parser.error(f"unknown part: {', '.join(sorted(unknown))}")
    if not (options.data / "classes").is_dir():
        parser.error(f"{options.data} has no folder named classes")
    with threadpool_limits(1):
        for name in options.parts or parts:
            parts[name](options)


if __name__ == "__main__":
    main()
