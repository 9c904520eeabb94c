"""`mailer sendmail`, also installed as `mailer-sendmail`. Its exit codes are those of sysexits.h."""

import asyncio
import contextlib
import os
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import click

from mailer import config
from mailer.cli.output import plain
from mailer.errors import BadSetting, MailerError, NoDatabaseUrl
from mailer.intake.columns import MAX_BYTES, columns_for
from mailer.intake.local import NoSender, Request, UnknownUser, complete
from mailer.message import BadMessage
from mailer.store import outbox
from mailer.store.database import Database, DatabaseError

DEFAULT_CONFIG = "/etc/mailer/sendmail.toml"

# Sendmail's options about its own queue, logs, notifications and body type, which mean nothing here.
_IGNORED_FLAGS = "GmnU"
_IGNORED_WITH_VALUE = "ABeLNORVX"


class _Sendmail(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        try:
            return super().parse_args(ctx, args)
        except click.UsageError as error:
            raise _Failure(error.format_message(), os.EX_USAGE) from None


class _Failure(click.ClickException):
    def __init__(self, message: str, exit_code: int) -> None:
        super().__init__(message)
        self.exit_code = exit_code  # type: ignore[misc]

    def show(self, file: IO[Any] | None = None) -> None:
        click.echo(f"mailer sendmail: {plain(self.message)}", err=True)


def _ignored_options[F: Callable[..., None]](command: F) -> F:
    for letter in _IGNORED_FLAGS + _IGNORED_WITH_VALUE:
        is_flag = letter in _IGNORED_FLAGS
        command = click.option(
            f"-{letter}", f"ignored_{ord(letter)}", is_flag=is_flag, hidden=True, expose_value=False
        )(command)
    return command


@click.command(cls=_Sendmail)
@click.argument("recipients", nargs=-1)
@click.option("-t", "reads_recipients", is_flag=True, help="Also send to the message's To, Cc and Bcc.")
@click.option("-i", "keeps_dots", is_flag=True, help="A line with one dot does not end the message. Or -oi.")
@click.option("-f", "-r", "sender", metavar="ADDRESS", help="Where bounces go, and From if there is none.")
@click.option("-F", "full_name", metavar="NAME", help="The sender's name, if there is no From.")
@click.option("-C", "config_file", metavar="FILE", help=f"By default MAILER_CONFIG, or {DEFAULT_CONFIG}.")
@click.option("-v", "verbose", is_flag=True, help="Print the message's id.")
@click.option("--no-tempfail", is_flag=True, help="Exit with 69 in place of 75, which PHP takes for success.")
@click.option("-o", "options", multiple=True, hidden=True)
@click.option("-b", "mode", default="m", hidden=True)
@_ignored_options
def sendmail(
    recipients: tuple[str, ...],
    reads_recipients: bool,
    keeps_dots: bool,
    sender: str | None,
    full_name: str | None,
    config_file: str | None,
    verbose: bool,
    no_tempfail: bool,
    options: tuple[str, ...],
    mode: str,
) -> None:
    """Enqueue the message on standard input, for programs that call sendmail.

    The exit code is 0 once it is committed, and 75 if the database is away.
    """
    if mode != "m":
        raise _Failure(f"-b{mode} is not supported: use -t -i, or `mailer smtpd` for SMTP", os.EX_USAGE)
    if not recipients and not reads_recipients:
        raise _Failure("no recipient: name one, or give -t to read them from the message", os.EX_USAGE)
    try:
        settings = _settings(config_file)
        request = Request(
            recipients,
            reads_recipients,
            sender,
            full_name,
            settings.sendmail_from,
            settings.sendmail_local_to,
        )
        columns = columns_for(*complete(_read(sys.stdin.buffer, keeps_dots or "i" in options), request))
        id = asyncio.run(_enqueue(settings.database_url, columns))
    except (BadMessage, MailerError) as error:
        raise _Failure(str(error), _exit_code(error, no_tempfail)) from None
    if verbose:
        click.echo(id)


def _settings(config_file: str | None) -> config.SendmailSettings:
    """cron and PHP-FPM give their children almost no environment, so the file has a usual place."""
    environ = dict(os.environ)
    if config_file:
        environ["MAILER_CONFIG"] = config_file
    elif not environ.get("MAILER_CONFIG", "").strip() and os.access(DEFAULT_CONFIG, os.R_OK):
        environ["MAILER_CONFIG"] = DEFAULT_CONFIG
    try:
        return config.load_for(config.SendmailSettings, environ)
    except NoDatabaseUrl:
        file = environ.get("MAILER_CONFIG", "").strip() or f"{DEFAULT_CONFIG}, readable by this user"
        raise BadSetting(f"no database: set MAILER_DATABASE_URL, or database_url in {file}") from None


def _read(stream: IO[bytes], keeps_dots: bool) -> bytes:
    if keeps_dots:
        raw = stream.read(MAX_BYTES + 1)
    else:
        lines = bytearray()
        while (line := stream.readline(MAX_BYTES + 1 - len(lines))) not in (b"", b".", b".\n", b".\r\n"):
            lines += line
        raw = bytes(lines)
    if len(raw) > MAX_BYTES:
        raise BadMessage("the message is over the limit of 42 MB")
    if not raw:
        raise BadMessage("there is no message on standard input")
    return raw


async def _enqueue(url: str, columns: dict[str, Any]) -> int:
    with contextlib.closing(Database(url)) as database:
        return await outbox.enqueue(database, columns)


def _exit_code(error: Exception, no_tempfail: bool) -> int:
    match error:
        case BadSetting() | NoSender():
            return os.EX_CONFIG
        case UnknownUser():
            return os.EX_NOUSER
        case BadMessage() | DatabaseError(is_about_the_data=True):
            return os.EX_DATAERR
        case DatabaseError(is_denied=True):
            return os.EX_NOPERM
    return os.EX_UNAVAILABLE if no_tempfail or _is_run_by_php() else os.EX_TEMPFAIL


def _is_run_by_php() -> bool:
    """PHP takes 75 to mean "queued", and its mail() returns true. A shell or a wrapper may stand between."""
    pid = os.getppid()
    with contextlib.suppress(OSError):
        for _generation in range(3):
            name, _, rest = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b") ")
            if re.search(rb"php|apache|httpd", name):
                return True
            pid = int(rest.split()[1])
    return False
