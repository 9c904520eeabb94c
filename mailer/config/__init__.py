"""Validated settings, from the environment and an optional TOML file.

Names are imported on first use: the full settings bring in the reply table, which most commands never need.
"""

import importlib
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING

__all__ = [
    "Relay",
    "Settings",
    "database_url",
    "load",
    "overdue_seconds",
    "setting_name",
    "unknown_variables",
]

if TYPE_CHECKING:
    from mailer.config.loading import load, overdue_seconds, setting_name, unknown_variables
    from mailer.config.relay import Relay
    from mailer.config.settings import Settings
else:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module("mailer.config.loading"), name)


def database_url(environ: Mapping[str, str] = os.environ) -> str:
    """For commands that need no relay, and so must work where a relay's settings are missing or wrong."""
    if url := environ.get("MAILER_DATABASE_URL", "").strip():
        return url
    from mailer.config.loading import load

    return load(environ).database_url
