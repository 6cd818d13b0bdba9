"""The two papers, as solvers and as scikit-learn estimators."""
