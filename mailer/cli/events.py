"""`mailer events`: evidence from a provider or a relay."""

import asyncio
import contextlib
import io
import signal
from collections.abc import Iterator
from typing import cast

import click

from mailer import config
from mailer.cli.events_listen import listen
from mailer.cli.output import json_option, plain, print_json
from mailer.errors import MailerError
from mailer.events.reading import FORMATS, Reading
from mailer.store import schema
from mailer.store.database import Database

_CHUNK = 1 << 18
_INTERRUPTED = 130

_MEANINGS = {
    "read": "lines or events read",
    "settled": "attempts settled as sent",
    "noted": "deliveries, bounces and complaints noted",
    "suppressed": "addresses suppressed",
    "not_ours": "about other mail",
    "ignored": "events with no token, or of another type",
    "ambiguous": "ambiguous, and left alone",
    "malformed": "malformed",
}


@click.group()
def events() -> None:
    """Settle parked mail and note bounces, from a provider's events or a relay's log."""


events.add_command(listen)


@events.command()
@click.option(
    "--format", required=True, type=click.Choice(FORMATS, case_sensitive=False), help="Who wrote the input."
)
@click.argument(
    "files",
    metavar="FILE...",
    nargs=-1,
    required=True,
    type=click.Path(exists=True, dir_okay=False, allow_dash=True),
)
@json_option
@click.pass_context
def read(ctx: click.Context, format: str, files: tuple[str, ...], as_json: bool) -> None:
    """Read events or a log from files, oldest first, or from standard input with -.

    It is safe to read the same input again. Times with no offset are local: set TZ to the relay's zone.
    """
    with contextlib.suppress(ValueError):  # Only the main thread can.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
    # The loop runs only between reads, so that a read can simply block, and Ctrl-C can end it.
    with asyncio.Runner() as runner, contextlib.closing(Database(config.database_url())) as database:
        runner.run(schema.require_usable(database))
        reading = Reading(database, format, _warn)
        try:
            for file in files:
                reading.begin("standard input" if file == "-" else click.format_filename(file))
                for chunk in _chunks(file):
                    runner.run(reading.feed(chunk))
                runner.run(reading.end())
        except KeyboardInterrupt:
            ctx.exit(_INTERRUPTED)
        finally:
            _summarise(reading, format, as_json)
    if reading.counts["malformed"] or (reading.counts["read"] and not reading.recognised):
        ctx.exit(1)


def _chunks(file: str) -> Iterator[bytes]:
    """Whatever has come, without waiting for more."""
    try:
        with click.open_file(file, "rb") as stream:
            while chunk := cast(io.BufferedReader, stream).read1(_CHUNK):
                yield chunk
    except OSError as error:
        raise MailerError(f"cannot read {file}: {error.strerror}") from None


def _warn(text: str) -> None:
    click.echo(f"mailer: {plain(text)}", err=True)


def _summarise(reading: Reading, format: str, as_json: bool) -> None:
    if not reading.recognised:
        _warn(f"nothing in the input looked like {format}: check --format, and that it is uncompressed UTF-8")
    if as_json:
        print_json(dict(reading.counts))
    else:
        for name, meaning in _MEANINGS.items():
            click.echo(f"{reading.counts[name]:>9,} {meaning}")
