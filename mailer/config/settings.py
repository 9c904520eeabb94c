"""The process's settings. Each field is a `MAILER_*` variable, and a key at the top of the TOML file."""

from typing import Annotated, Literal

from msgspec import UNSET, Meta, Struct, UnsetType

from mailer.config.relay import Relay
from mailer.config.values import OVERDUE_SECONDS, Count, Listen, Retention, Seconds, SecondsOrZero, Text
from mailer.policy.backoff import Backoff
from mailer.policy.rates import parse_rates
from mailer.policy.replies import Rule
from mailer.policy.routing import Routes
from mailer.policy.stored import Given, Kind

# The database stores these. UNSET follows what is stored. None, typed as `none`, removes the limit.
STORED = ("keep_content_seconds", "keep_history_seconds", "max_connections", "rate_limit")


class Queue(Struct, kw_only=True):
    relays: Annotated[list[str], Meta(description='a list of names, such as ["ses", "backup"]')] = []
    rate_limit: Text | UnsetType | None = UNSET


class Settings(Struct, kw_only=True):
    database_url: Text = ""
    lease_seconds: Annotated[float, Meta(ge=0.1, le=86400, description="from 0.1 to 86400 seconds")] = 30.0
    retry_curve: Annotated[
        Literal["polynomial", "exponential"], Meta(description="polynomial or exponential")
    ] = "polynomial"
    retry_min_seconds: Seconds = 3.0
    retry_max_seconds: Seconds = 3600.0
    max_attempts: Count | None = None
    give_up_seconds: SecondsOrZero = 4 * 86400.0
    shutdown_seconds: SecondsOrZero = 25.0
    keep_content_seconds: Retention | UnsetType | None = UNSET
    keep_history_seconds: Retention | UnsetType | None = UNSET
    remind_seconds: Seconds = 3600.0
    overdue_seconds: Seconds = OVERDUE_SECONDS
    sentry_monitor: Annotated[str, Meta(pattern=r"^[\w-]{1,50}$", description="a monitor's slug")] | None = (
        None
    )
    metrics_listen: Listen | None = None
    web_listen: Listen = "127.0.0.1:8025"
    web_password: Text | None = None
    web_password_file: Text | None = None
    events_listen: Listen = "127.0.0.1:8026"
    events_secret: Text | None = None
    events_secret_file: Text | None = None
    log_level: Annotated[
        Literal["debug", "info", "warning", "error"], Meta(description="debug, info, warning or error")
    ] = "info"

    # Tables of the TOML file.
    relays: dict[str, Relay] = {}
    queues: dict[str, Queue] = {}
    rules: list[Rule] = []

    @property
    def routes(self) -> Routes:
        """A queue with no relays of its own uses `default`; or the only relay, if no queue names any."""
        named = {
            name: list(dict.fromkeys(queue.relays)) for name, queue in self.queues.items() if queue.relays
        }
        lone = list(self.relays) if len(self.relays) == 1 else []
        others = ["default"] if "default" in self.relays else [] if named else lone
        return Routes({name: named.get(name, others or lone) for name in self.queues}, others)

    @property
    def to_store(self) -> list[Given]:
        owners: list[tuple[Kind, str, Struct]] = [("all", "", self)]
        owners += [("relay", name, relay) for name, relay in self.relays.items()]
        owners += [("queue", name, queue) for name, queue in self.queues.items()]
        return [
            Given(setting, kind, name, (parse_rates(value) or None) if isinstance(value, str) else value)
            for kind, name, owner in owners
            for setting in STORED
            if (value := getattr(owner, setting, UNSET)) is not UNSET
        ]

    @property
    def backoff(self) -> Backoff:
        return Backoff(
            self.retry_curve,
            self.retry_min_seconds,
            self.retry_max_seconds,
            self.max_attempts,
            self.give_up_seconds,
        )
