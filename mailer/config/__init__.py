"""Validated settings, from the environment and an optional TOML file.

Names are imported on first use: the full settings bring in the reply table, which most commands never need.
"""

import os
from collections.abc import Mapping

from mailer.config import values
lazy from mailer.config.loading import given_overdue_seconds, load, load_for
lazy from mailer.config.names import quoted_variables, setting_name, unknown_variables
lazy from mailer.config.relay import Relay
lazy from mailer.config.settings import (
    DatabaseSettings,
    ListenerSettings,
    SendmailSettings,
    Settings,
    SmtpdSettings,
    WebSettings,
)

__all__ = [
    "ListenerSettings",
    "Relay",
    "SendmailSettings",
    "Settings",
    "SmtpdSettings",
    "WebSettings",
    "database_url",
    "load",
    "load_for",
    "overdue_seconds",
    "quoted_variables",
    "setting_name",
    "unknown_variables",
]


def database_url(environ: Mapping[str, str] = os.environ) -> str:
    """For commands that need no relay, and so must work where a relay's settings are missing or wrong."""
    if url := values.from_variable("MAILER_DATABASE_URL", environ, values.TEXT):
        return url
    return load_for(DatabaseSettings, environ).database_url


def overdue_seconds(environ: Mapping[str, str] = os.environ) -> float | None:
    """If it is set for this command. No other setting is read, so none can stop the command."""
    if not (environ.get("MAILER_OVERDUE_SECONDS") or environ.get("MAILER_CONFIG")):
        return None
    return given_overdue_seconds(environ)
