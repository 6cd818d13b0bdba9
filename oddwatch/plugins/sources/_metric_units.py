"""Units, from the last words of metrics' names."""

_UNITS = {
    "seconds": "s",
    "milliseconds": "ms",
    "microseconds": "µs",
    "nanoseconds": "ns",
    "bytes": "B",
    "bits": "bit",
    "percent": "%",
    "celsius": "°C",
    "volts": "V",
    "amperes": "A",
    "amps": "A",
    "joules": "J",
    "watts": "W",
    "hertz": "Hz",
    "meters": "m",
    "grams": "g",
}


def unit_of(name: str) -> str:
    """`B` for `sent_bytes_total`, `B/s` for `sent_bytes_per_s`, and nothing for a plain number."""
    stem, _, per = name.rpartition("_per_")
    if stem and per in ("s", "second"):
        return per_second(unit_of(stem))
    return _UNITS.get(name.removesuffix("_total").rpartition("_")[2], "")


def per_second(unit: str) -> str:
    return "W" if unit == "J" else f"{unit}/s"
