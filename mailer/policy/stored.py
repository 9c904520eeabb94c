"""Retention and the shared limits. The database stores them, so that all workers follow the same ones."""

from collections.abc import Collection
from typing import Literal

from msgspec import Struct

from mailer.policy.rates import Rate, as_text
from mailer.wording import duration

Kind = Literal["all", "queue", "relay"]


class Given(Struct):
    """A value in a worker's own settings, as a row of the table `mailer.setting`."""

    setting: str
    kind: Kind
    name: str  # "" for all
    value: float | list[Rate] | None  # None: no limit.

    @property
    def key(self) -> str:
        """As in the TOML file."""
        return self.setting if self.kind == "all" else f"{self.kind}s.{self.name}.{self.setting}"

    @property
    def text(self) -> str:
        if self.value is None:
            return "none"
        if isinstance(self.value, list):
            return as_text(self.value)
        number = f"{self.value:.12g}"
        return f"{number} ({duration(self.value)})" if self.kind == "all" else number


class StoredRate(Struct):
    kind: Kind
    name: str
    recipients: int
    seconds: int
    paced: bool  # Spread evenly.
    counted: bool  # Counted in a sliding window.


class Stored(Struct):
    """What is in force for all workers."""

    keep_content_seconds: float | None  # None: for ever.
    keep_history_seconds: float | None
    rates: list[StoredRate]
    max_connections: dict[str, int]  # By relay.

    def passed_by(self, relays: Collection[str]) -> list[str]:
        """Relays with limits that a worker with only MAILER_SMTP_URL may be using under another name."""
        limited = {rate.name for rate in self.rates if rate.kind == "relay"} | self.max_connections.keys()
        return sorted(limited) if list(relays) == ["default"] and "default" not in limited else []

    def shown(self) -> dict[str, str]:
        rates: dict[tuple[Kind, str], list[Rate]] = {}
        for rate in self.rates:
            rates.setdefault((rate.kind, rate.name), []).append(Rate(rate.recipients, rate.seconds))
        values = [
            Given("keep_content_seconds", "all", "", self.keep_content_seconds),
            Given("keep_history_seconds", "all", "", self.keep_history_seconds),
            *(Given("max_connections", "relay", name, most) for name, most in self.max_connections.items()),
            *(Given("rate_limit", kind, name, each) for (kind, name), each in rates.items()),
        ]
        return {value.key: value.text for value in values}
