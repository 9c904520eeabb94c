import secrets

import click
import uvloop

from mailer import config
from mailer.cli.serving import listen_address, start_logging
from mailer.config.relay import is_loopback
from mailer.config.values import read_secret
from mailer.errors import BadSetting
from mailer.web.server import serve

_SHORTEST_PASSWORD = 8


@click.command()
@click.option("--listen", metavar="HOST:PORT", help="By default MAILER_WEB_LISTEN, or 127.0.0.1:8025.")
def web(listen: str | None) -> None:
    """Serve the review page until SIGTERM. It needs only the database.

    The password is MAILER_WEB_PASSWORD, or in MAILER_WEB_PASSWORD_FILE. On loopback, with neither set, one
    is made up and printed.
    """
    settings = config.load_for(config.WebSettings)
    host, port = listen_address(listen or settings.web_listen)
    given = _password(settings)
    if given is None and not is_loopback(host.lower()):
        raise BadSetting(f"set MAILER_WEB_PASSWORD or MAILER_WEB_PASSWORD_FILE to listen on {host}")
    password = given or secrets.token_urlsafe(15)

    def announce(url: str) -> None:
        click.echo(f"Review page: {url}" + ("" if given else f"\nPassword, for this run: {password}"))

    start_logging(settings.log_level)
    uvloop.run(serve(settings.database_url, host, port, password, config.overdue_seconds(), announce))


def _password(settings: config.WebSettings) -> str | None:
    password, name = read_secret("MAILER_WEB_PASSWORD", settings.web_password, settings.web_password_file)
    if password is not None and len(password) < _SHORTEST_PASSWORD:
        raise BadSetting(f"{name}: the password must have at least {_SHORTEST_PASSWORD} characters")
    return password
