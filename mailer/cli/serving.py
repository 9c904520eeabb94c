"""What the commands that run until they are stopped have in common."""

import asyncio
import signal

import structlog

from mailer import config
from mailer.config.values import LISTEN, host_and_port
from mailer.errors import BadSetting
from mailer.telemetry import logs


def start_logging(level: str) -> None:
    """The first lines are about variables that look like mistakes."""
    logs.configure(level)
    for name, meant in config.unknown_variables().items():
        structlog.get_logger().warning("unknown_setting", name=name, nearest=meant)
    for name in config.quoted_variables():
        structlog.get_logger().warning("setting_has_quotes", name=name)


def listen_address(typed: str) -> tuple[str, int]:
    try:
        return host_and_port(str(LISTEN.read(typed)))
    except ValueError as error:
        raise BadSetting(f"--listen {error}") from None


def stop_on_signal() -> asyncio.Event:
    """It is set by SIGTERM or SIGINT."""
    stop = asyncio.Event()
    for number in (signal.SIGTERM, signal.SIGINT):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    return stop
