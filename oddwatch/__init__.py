"""Anomaly monitoring with worst-case LDA and one-class kernel Fisher models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from oddwatch.detect.detector import Detector
    from oddwatch.detect.methods.ockfd.estimator import OCKFD
    from oddwatch.detect.methods.wlda.estimator import WLDA
    from oddwatch.history import History

__all__ = ["OCKFD", "WLDA", "Detector", "History"]
_MODULES = {
    "OCKFD": "detect.methods.ockfd.estimator",
    "WLDA": "detect.methods.wlda.estimator",
    "Detector": "detect.detector",
    "History": "history",
}


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that commands which only read history start without scipy.
    if name in __all__:
        return getattr(import_module(f"oddwatch.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
