"""What users call the settings, and which names in the environment look like mistakes."""

import difflib
import os
from collections.abc import Mapping

import msgspec

from mailer.config.relay import Relay
from mailer.config.settings import (
    STORED,
    ListenerSettings,
    SendmailSettings,
    Settings,
    SmtpdSettings,
    WebSettings,
)
from mailer.config.values import is_quoted

TABLES = ("relays", "queues", "rules")
# Those of the commands, as against those of a relay.
OWN = list(
    dict.fromkeys(
        name
        for kind in (Settings, WebSettings, ListenerSettings, SmtpdSettings, SendmailSettings)
        for name in kind.__struct_fields__
        if name not in TABLES
    )
)
# These have no SMTP_ in their variable, and are the default for every relay.
FOR_ALL_RELAYS = [
    "connections",
    "max_connections",
    "rate_limit",
    "messages_per_connection",
    "idle_seconds",
    "timeout_seconds",
    "final_reply_timeout_seconds",
]
SMTP = [name for name in Relay.__struct_fields__ if name not in FOR_ALL_RELAYS]
TOP_KEYS = [*OWN, *FOR_ALL_RELAYS, *TABLES]
WITHOUT_KEY = ("MAILER_CONFIG", "SENTRY_DSN", "SENTRY_ENVIRONMENT")


def variable(field: str) -> str:
    return f"MAILER_{'SMTP_' if field in SMTP else ''}{field.upper()}"


def setting_name(relay: str, field: str) -> str:
    """What the user calls one of a relay's settings."""
    return variable(field) if relay == "default" else f"relays.{relay}.{field}"


def variables() -> list[str]:
    return [*map(variable, OWN + FOR_ALL_RELAYS + SMTP), *WITHOUT_KEY]


def in_force(settings: Settings, *others: msgspec.Struct) -> dict[str, object]:
    """Every setting by the name that the user knows, defaults included. Secrets are not hidden."""
    values = {
        variable(field): _as_typed(owner, field)
        for owner in (settings, *others)
        for field in owner.__struct_fields__
        if field in OWN
    }
    for name, relay in settings.relays.items():
        values |= {setting_name(name, field): _as_typed(relay, field) for field in Relay.__struct_fields__}
        values[setting_name(name, "tls")] = relay.endpoint.tls
    for name, queue in settings.queues.items():
        values[f"queues.{name}.relays"] = ", ".join(queue.relays) or None
        values[f"queues.{name}.rate_limit"] = _as_typed(queue, "rate_limit")
    return values


def _as_typed(owner: msgspec.Struct, field: str) -> object:
    value = getattr(owner, field)
    return None if value is msgspec.UNSET else "none" if value is None and field in STORED else value


def unknown_variables(environ: Mapping[str, str] = os.environ) -> dict[str, str]:
    """Likely typos, each with the setting that it resembles. Kubernetes injects other MAILER_* variables."""
    known = variables()
    unknown = [name for name in environ if name.upper().startswith("MAILER_") and name not in known]
    return {
        name: meant
        for name in unknown
        if "_PORT" not in name and not name.endswith("_SERVICE_HOST")
        for meant in difflib.get_close_matches(name.upper(), known, n=1, cutoff=0)
    }


def quoted_variables(environ: Mapping[str, str] = os.environ) -> list[str]:
    """Only a username or a secret gets past the readers with quotes, because they may belong to it."""
    return [name for name in variables() if is_quoted(environ.get(name, "").strip())]
