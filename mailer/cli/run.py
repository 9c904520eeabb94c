import contextlib
import gc
import sys

import click
import structlog
import uvloop

from mailer import config
from mailer.cli import inputs
from mailer.telemetry import logs
from mailer.telemetry.sentry import Sentry
from mailer.worker.worker import Worker


@click.command()
@click.option("--drain", is_flag=True, help="Exit once nothing is due; with 1 if mail is left behind a hold.")
@click.option(
    "--queue",
    "queues",
    multiple=True,
    type=inputs.text,
    metavar="NAME",
    help="Serve only this queue. Repeatable.",
)
def run(drain: bool, queues: tuple[str, ...]) -> None:
    """Deliver mail until SIGTERM. Any number of workers can share a database."""
    settings = config.load()
    logs.configure(settings.log_level)
    for name, meant in config.unknown_variables().items():
        structlog.get_logger().warning("unknown_setting", name=name, nearest=meant)
    # Mail makes many short-lived objects and few cycles. By default, collecting takes a twentieth of the CPU.
    gc.freeze()
    gc.set_threshold(20_000)
    with contextlib.closing(Sentry()) as sentry:
        sys.exit(uvloop.run(Worker(settings, sentry, list(queues)).run(drain=drain)))
