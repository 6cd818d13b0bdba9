"""What a user could write instead, with pandas and scikit-learn. Each runs as a command, as oddwatch does.

python -m benchmarks.speed.peers daily|each FILE
"""

import sys

import pandas as pd
from sklearn.ensemble import IsolationForest

DAY, WINDOW, FIRST = 1440, 35 * 1440, 60


def daily(table: pd.DataFrame) -> int:
    """Scores each day's rows by a forest fitted on the 35 days before."""
    values, scored = table.to_numpy(), 0
    for start in range(DAY, len(values), DAY):
        forest = IsolationForest(random_state=0).fit(values[max(0, start - WINDOW) : start])
        scored += len(forest.score_samples(values[start : start + DAY]))
    return scored


def each(table: pd.DataFrame) -> int:
    """Fits one forest for each host, and scores the rest of its rows."""
    scored = 0
    for _, own in table.groupby("host"):
        values = own.drop(columns="host").to_numpy()
        scored += len(IsolationForest(random_state=0).fit(values[:FIRST]).score_samples(values[FIRST:]))
    return scored


if __name__ == "__main__":
    job, file = sys.argv[1:]
    print({"daily": daily, "each": each}[job](pd.read_csv(file, index_col="time", parse_dates=True)))
