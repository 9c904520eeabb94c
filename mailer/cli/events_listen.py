import contextlib

import click
import structlog
import uvloop
from aiohttp import web
from yarl import URL

from mailer import config
from mailer.cli.serving import listen_address, start_logging, stop_on_signal
from mailer.config.values import read_secret
from mailer.errors import BadSetting
from mailer.events.listener import application
from mailer.store.database import Database, DatabaseError
from mailer.store.schema import require_usable
from mailer.telemetry.alerts import Alerts
from mailer.telemetry.sentry import Sentry
from mailer.worker.upkeep.alert_sender import AlertSender

_SHORTEST_SECRET = 16  # It faces the internet, and guesses are not slowed down.


@click.command()
@click.option(
    "--listen", "address", metavar="HOST:PORT", help="By default MAILER_EVENTS_LISTEN, or 127.0.0.1:8026."
)
def listen(address: str | None) -> None:
    """Take providers' webhooks until SIGTERM. It needs only the database.

    The paths are /ses, /postmark, /sendgrid and /mailgun. The provider gives MAILER_EVENTS_SECRET, or what
    is in MAILER_EVENTS_SECRET_FILE, as the password of HTTP Basic authentication. So does Prometheus, for
    /metrics. Set SENTRY_DSN for alerts.
    """
    settings = config.load_for(config.ListenerSettings)
    host, port = listen_address(address or settings.events_listen)
    secret = _secret(settings)
    start_logging(settings.log_level)
    uvloop.run(_serve(settings, host, port, secret))


def _secret(settings: config.ListenerSettings) -> str:
    name = "MAILER_EVENTS_SECRET"
    if bool(settings.events_secret) == bool(settings.events_secret_file):
        raise BadSetting(f"set one of {name} and {name}_FILE. `openssl rand -hex 24` makes a good secret")
    secret, name = read_secret(name, settings.events_secret, settings.events_secret_file)
    if not secret or len(secret) < _SHORTEST_SECRET or not secret.isprintable():
        raise BadSetting(f"{name}: the secret must be one line of at least {_SHORTEST_SECRET} characters")
    return secret


def _show_link(link: str) -> None:
    click.echo(f"SNS asks to confirm a subscription. If the topic is yours, open: {link}")


def _alerts_stopped(error: BaseException) -> None:
    """The listener goes on, because an exit would lose events too."""
    structlog.get_logger().error("alerts_stopped", error=type(error).__name__)


async def _serve(settings: config.ListenerSettings, host: str, port: int, secret: str) -> None:
    async with contextlib.AsyncExitStack() as stack:
        database = stack.enter_context(contextlib.closing(Database(settings.database_url)))
        try:
            await require_usable(database)
        except DatabaseError as error:  # Requests get 503 until it is back.
            structlog.get_logger().warning("database_unavailable", error=error.summary)
        alerts = Alerts()
        # An operator's role cannot share the workers' alerts, so each listener keeps its own quiet times.
        await stack.enter_async_context(AlertSender(None, alerts, Sentry()).running(_alerts_stopped))
        app = application(database, secret, _show_link, alerts)
        runner = web.AppRunner(app, access_log=None, shutdown_timeout=settings.shutdown_seconds or 0.001)
        await runner.setup()
        stack.push_async_callback(runner.cleanup)  # It waits for the requests in hand.
        stop = stop_on_signal()
        try:
            await web.TCPSite(runner, host, port).start()
        except OSError as error:
            raise BadSetting(f"cannot listen on {host}:{port}: {error.strerror}") from None
        click.echo(f"Webhooks: {URL.build(scheme='http', host=host, port=runner.addresses[0][1], path='/')}")
        await stop.wait()
