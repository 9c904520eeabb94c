"""`mailer smtpd`"""

import click
import uvloop

from mailer import config
from mailer.cli.serving import listen_address, start_logging, stop_on_signal
from mailer.intake.smtpd.access import Access
from mailer.intake.smtpd.limits import Limits
from mailer.intake.smtpd.server import serving


@click.command()
@click.option(
    "--listen", "address", metavar="HOST:PORT", help="By default MAILER_SMTPD_LISTEN, or 127.0.0.1:2525."
)
def smtpd(address: str | None) -> None:
    """Take mail by SMTP and enqueue it, until SIGTERM. It needs only the database.

    Any address but loopback needs MAILER_SMTPD_CERT_FILE and MAILER_SMTPD_PASSWORD. Clients must then use
    STARTTLS and log in, under any user name.
    """
    settings = config.load_for(config.SmtpdSettings)
    host, port = listen_address(address or settings.smtpd_listen)
    access = Access.from_settings(settings)
    start_logging(settings.log_level)
    uvloop.run(_serve(settings, host, port, access))


async def _serve(settings: config.SmtpdSettings, host: str, port: int, access: Access) -> None:
    stop = stop_on_signal()
    async with serving(
        settings.database_url, host, port, access, Limits(), settings.shutdown_seconds
    ) as port:
        click.echo(f"SMTP: {f'[{host}]' if ':' in host else host}:{port}")
        await stop.wait()
