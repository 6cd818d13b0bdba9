"""Anomaly monitoring with worst-case LDA and one-class kernel Fisher models."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from oddwatch.detect.detector import Detector
    from oddwatch.detect.ockfd import OCKFD
    from oddwatch.detect.wlda import WLDA
    from oddwatch.history import History

__all__ = ["OCKFD", "WLDA", "Detector", "History"]


def __getattr__(name: str) -> Any:
    # Loaded on first use, so that commands which only read history start without scipy.
    if name in __all__:
        package = "oddwatch" if name == "History" else "oddwatch.detect"
        return getattr(import_module(f"{package}.{name.lower()}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
