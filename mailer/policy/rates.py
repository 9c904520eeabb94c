"""Rate limits as people write them: `14/s`, or `30/m, 10000/d`."""

import re
from typing import NamedTuple

_UNITS = {1: "s|secs?|seconds?", 60: "m|mins?|minutes?", 3600: "h|hrs?|hours?", 86400: "d|days?"}


class Rate(NamedTuple):
    recipients: int
    seconds: int


def parse_rates(text: str | None) -> list[Rate]:
    # A comma with three digits after it, and digits before, groups thousands.
    parts = re.split(r"[,;]", re.sub(r"(?<=\d)[,_](?=\d{3})", "", (text or "").lower()))
    rates = [_rate(part) for part in parts if part.strip()]
    if len({rate.seconds for rate in rates}) < len(rates):
        raise ValueError("gives two limits for the same period")
    return rates


def as_text(rates: list[Rate]) -> str:
    return ",".join(
        f"{rate.recipients}/{_UNITS[rate.seconds][0]}" for rate in sorted(rates, key=lambda r: r.seconds)
    )


def _rate(text: str) -> Rate:
    for seconds, unit in _UNITS.items():
        if found := re.fullmatch(rf"\s*([1-9][0-9]{{0,8}})\s*(?:/|per)\s*(?:{unit})\s*", text):
            return Rate(int(found[1]), seconds)
    raise ValueError(
        f"must be whole numbers above 0 per s, m, h or d, as in 30/m,10000/d, or none, not {text.strip()!r}"
    )
