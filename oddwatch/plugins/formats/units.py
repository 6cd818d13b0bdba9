"""The units that may follow a number in a cell."""

import re
from functools import lru_cache
from typing import NamedTuple


class Unit(NamedTuple):
    """A number in this unit is `number * times / per` in the base unit."""

    base: str = ""
    times: float = 1
    per: float = 1  # dividing keeps 33 ms exactly 0.033 s
    doubtful: bool = False  # the cell could as well be a name, as 12A or 5G can
    kelvin: bool = False  # K is kelvins or thousands

    def under(self, name: str) -> Unit:
        """The unit in a column of this name, which alone can tell kelvins from thousands."""
        return Unit("K") if self.kelvin and _TEMPERATURE.search(name) else self


BARE = Unit()

_TEMPERATURE = re.compile(
    r"(?i:(?<!at)temp(?!lat|o\b|o_|ora|.?(file|byte|table))|kelvin)|(?<![^\W_])K(?![^\W_])|^T(?![a-z])"
)
_LARGE = {"k": 1e3, "K": 1e3, "M": 1e6, "G": 1e9, "T": 1e12, "P": 1e15}
_BINARY = {f"{prefix}i": 1024.0**power for power, prefix in enumerate("KMGTP", 1)}
_SMALL = {"m": 1e3, "\u00b5": 1e6, "\u03bc": 1e6, "u": 1e6, "n": 1e9}
_COUNTS = _LARGE | _BINARY | {"Mil": 1e6, "Bil": 1e9, "Tri": 1e12}
_SECONDS = {"sec": 1, "second": 1, "min": 60, "minute": 60, "hr": 3600, "hour": 3600, "day": 86_400}
_SECONDS |= {"week": 604_800, "year": 31_536_000}
_DATA = {"B": "B", "byte": "B", "bytes": "B", "Bytes": "B", "b": "bit", "bit": "bit", "bits": "bit"}
_DATA |= {f"{name}/{second}": f"{base}/s" for name, base in _DATA.items() for second in ("s", "sec")}
_DATA |= {"Bps": "B/s", "bps": "bit/s", "p/s": "p/s", "pps": "p/s"}
_METRIC = {base: base for base in ("W", "Wh", "VA", "var", "V", "A", "Ah", "Hz", "J", "Pa", "bar", "N", "L")}
_METRIC |= {"VAr": "var", "l": "L"} | dict.fromkeys(("\u03a9", "\u2126", "ohm", "Ohm"), "\u03a9")
_AS_WRITTEN = """% %H %RH \u2030 ° °C °F °K C F ppm ppb rpm RPM dB dBm dBA psi mmHg inHg atm lx lux Nm pH NTU
    mph kph kn gpm cfm lpm gal lb lbs ft mi m² m2 m³ m3 fps ops iops IOPS rps qps"""

_UNITS = {
    **{name: Unit(name) for name in _AS_WRITTEN.split()},
    **{name: Unit("°C") for name in ("\u2103", "\u00baC", "° C", "degC")},
    **{name: Unit("°F") for name in ("\u2109", "\u00baF", "° F", "degF")},
    **{name: Unit("", times) for name, times in _COUNTS.items() if name != "P"},
    **{name + end: Unit("s", times) for name, times in _SECONDS.items() for end in ("", "s")},
    **{
        prefix + name: Unit(base, times)
        for name, base in (_METRIC | _DATA).items()
        for prefix, times in ({"": 1.0} | _LARGE | (_BINARY if name in _DATA else {})).items()
    },
    **{
        prefix + name: Unit(base, 1, per)
        for name, base in (_METRIC | {"s": "s", "sec": "s", "m": "m"}).items()
        for prefix, per in _SMALL.items()
    },
    **{"s": Unit("s"), "h": Unit("s", 3600), "d": Unit("s", 86_400), "hPa": Unit("Pa", 100)},
    **{"m": Unit("m"), "cm": Unit("m", 1, 100), "km": Unit("m", 1e3)},
    **{"kg": Unit("kg"), "g": Unit("kg", 1, 1e3), "mg": Unit("kg", 1, 1e6), "t": Unit("kg", 1e3)},
}
_RATIO = re.compile(r"[^\W\d]*[23]?/(s|sec|m|min|h|hr|d|day|[mcd]?[lL]|kg|cm|s[²2]|N?m[²³23])")


@lru_cache(1024)
def unit_of(suffix: str, whole: bool) -> Unit | None:
    """The unit that follows a number, with its leading space if any. `whole` if that has only digits."""
    name = suffix.strip()
    if suffix == "B" and not whole:
        return None  # 1.2B is bytes to some programs and billions to others
    if unit := _UNITS.get(name):
        doubtful = whole and len(suffix) == 1 and suffix.isalpha() and suffix not in "VWMkms"
        return unit._replace(doubtful=doubtful, kelvin=name == "K")
    count, _, rest = name.rpartition(" ")  # as in Grafana's "1.2K req/s", where B is a billion
    times = (_COUNTS | {"": 1.0, "B": 1e9}).get(count)
    if times and (_RATIO.fullmatch(rest) or rest in ("ops", "iops", "rps")):
        return Unit(rest, times)
    return None
