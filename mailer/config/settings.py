"""Each command's settings. A field is a `MAILER_*` variable, and a key at the top of the TOML file."""

from msgspec import UNSET, Struct

from mailer.config import values
from mailer.config.relay import Relay
from mailer.policy.backoff import Backoff
from mailer.policy.rates import parse_rates
from mailer.policy.replies import Rule
from mailer.policy.routing import Routes
from mailer.policy.stored import Given, Kind
lazy from mailer.message.guard import Guard, read_allowed

# The database stores these. UNSET follows what is stored. None, typed as `none`, removes the limit.
STORED = ("keep_content_seconds", "keep_history_seconds", "max_connections", "rate_limit")

_SHUTDOWN_SECONDS = 25.0


class DatabaseSettings(Struct, kw_only=True):
    database_url: values.Text = ""


class StatusSettings(Struct, kw_only=True):
    overdue_seconds: values.OptionalSeconds = None  # None: it follows the workers.


class ServiceSettings(DatabaseSettings, kw_only=True):
    """Of every command that runs until it is stopped."""

    log_level: values.Level = "info"


class WebSettings(ServiceSettings, kw_only=True):
    """Of `mailer web`."""

    web_listen: values.Listen = "127.0.0.1:8025"
    web_password: values.Credential = None
    web_password_file: values.OptionalText = None


class ListenerSettings(ServiceSettings, kw_only=True):
    """Of `mailer events listen`."""

    events_listen: values.Listen = "127.0.0.1:8026"
    events_secret: values.Credential = None
    events_secret_file: values.OptionalText = None
    shutdown_seconds: values.SecondsOrZero = _SHUTDOWN_SECONDS


class SmtpdSettings(ServiceSettings, kw_only=True):
    """Of `mailer smtpd`."""

    smtpd_listen: values.Listen = "127.0.0.1:2525"
    smtpd_password: values.Credential = None
    smtpd_password_file: values.OptionalText = None
    smtpd_cert_file: values.OptionalText = None
    smtpd_key_file: values.OptionalText = None
    shutdown_seconds: values.SecondsOrZero = _SHUTDOWN_SECONDS


class SendmailSettings(DatabaseSettings, kw_only=True):
    """Of `mailer sendmail`."""

    sendmail_from: values.Address = None
    sendmail_local_to: values.Addresses = None


class Queue(Struct, kw_only=True):
    relays: list[str] = []
    rate_limit: values.Rates = UNSET


class Settings(ServiceSettings, kw_only=True):
    """Of a worker."""

    lease_seconds: values.Lease = 30.0
    retry_curve: values.Curve = "polynomial"
    retry_min_seconds: values.Seconds = 3.0
    retry_max_seconds: values.Seconds = 3600.0
    max_attempts: values.CountLimit = None
    give_up_seconds: values.SecondsOrZero = 4 * 86400.0
    shutdown_seconds: values.SecondsOrZero = _SHUTDOWN_SECONDS
    keep_content_seconds: values.Retention = UNSET
    keep_history_seconds: values.Retention = UNSET
    remind_seconds: values.Seconds = 3600.0
    overdue_seconds: values.Seconds = values.OVERDUE_SECONDS
    sentry_monitor: values.Slug = None
    metrics_listen: values.OptionalListen = None
    only_to: values.Allowed = None
    redirect_to: values.AsciiAddress = None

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
    def guard(self) -> Guard | None:
        if not (self.only_to or self.redirect_to):
            return None
        return Guard(read_allowed(self.only_to) if self.only_to else frozenset(), self.redirect_to)

    @property
    def backoff(self) -> Backoff:
        return Backoff(
            self.retry_curve,
            self.retry_min_seconds,
            self.retry_max_seconds,
            self.max_attempts,
            self.give_up_seconds,
        )
