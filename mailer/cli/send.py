"""`mailer send`"""

import asyncio
import base64
import contextlib
import json
import sys
import time
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

import click

from mailer import config
from mailer.cli import inputs
from mailer.cli.output import json_option, plain, print_json
from mailer.errors import MailerError
from mailer.intake.addresses import RECIPIENT_HEADERS, checked
from mailer.intake.columns import MAX_BYTES, NULL_SENDER, columns_for
from mailer.message import BadMessage
from mailer.message.address_list import members
from mailer.store import outbox
from mailer.store.database import Database, DatabaseError

NOT_SENT, PARKED, STILL_QUEUED = 3, 4, 5

_POLL_SECONDS = 0.2
_WAIT_SECONDS = 60.0
_TOO_DEEP = "it is nested deeper than the limit of 100 levels"
_FILE = click.File("rb", lazy=True)


class BadInput(click.ClickException):
    exit_code = 2


def _json(text: str) -> Any:
    try:
        return json.loads(text)
    except RecursionError:
        raise ValueError(_TOO_DEEP) from None


@click.command()
@click.option("--from", "from_addr", metavar="ADDRESS", help="a@b, or Name <a@b>.")
@click.option("--to", "to_addrs", metavar="ADDRESS", multiple=True, help="Repeatable, as are --cc and --bcc.")
@click.option("--cc", "cc_addrs", metavar="ADDRESS", multiple=True)
@click.option("--bcc", "bcc_addrs", metavar="ADDRESS", multiple=True)
@inputs.option_once("--reply-to", metavar="A, B", help="One or more.")
@click.option("--envelope-from", metavar="ADDRESS", help="Where bounces go.")
@click.option("--subject")
@click.option("--text", "text_body", help="The plain text body.")
@click.option("--text-file", type=_FILE, help="The same from a UTF-8 file; - is standard input.")
@click.option("--html", "html_body", help="The HTML body.")
@click.option("--html-file", type=_FILE)
@click.option("--template", metavar="NAME", help="A saved template, in place of a subject and bodies.")
@click.option("--var", "vars", metavar="NAME=VALUE", multiple=True, help="For the template. Repeatable.")
@click.option("--attach", "attachments", type=_FILE, multiple=True, help="Repeatable.")
@click.option("--header", "headers", metavar="'NAME: VALUE'", multiple=True, help="Repeatable.")
@click.option("--queue")
@click.option("--priority", type=click.IntRange(-32768, 32767), metavar="N", help="Higher goes first.")
@click.option("--send-at", type=inputs.future_time, metavar="TIME", help="Not before: 2027-01-31 14:30, 2h.")
@click.option("--expires-at", type=inputs.future_time, metavar="TIME", help="Never after.")
@click.option("--key", "idempotency_key", help="A repeat gives the first id, unless that reached nobody.")
@click.option("--if-unsure", type=click.Choice(["park", "resend"], case_sensitive=False))
@click.option("--tag")
@click.option("--metadata", type=_json, metavar="JSON")
@click.option("--wait", is_flag=True, help="Wait for the outcome, and show it for each recipient.")
@click.option("--timeout", type=inputs.seconds, metavar="DURATION", help="--wait this long, instead of 60s.")
@json_option
def send(wait: bool, timeout: float | None, as_json: bool, **options: Any) -> None:
    """Enqueue one message and print its id. With no other content, read an .eml from standard input.

    With --wait, the exit code is 0 if it was sent to everyone, 3 if it was not, 4 if it is parked,
    and 5 if it is still queued.
    """
    url = config.database_url()
    try:
        columns = _columns(options)
    except BadMessage as error:
        raise BadInput(plain(str(error))) from None
    if wait and timeout is None:
        timeout = _WAIT_SECONDS
    sys.exit(asyncio.run(_send(url, columns, timeout, as_json)))


def _columns(options: dict[str, Any]) -> dict[str, Any]:
    files = [options["text_file"], options["html_file"], *options["attachments"]]
    if sum(file is not None and file.name in ("-", "<stdin>") for file in files) > 1:
        raise BadInput("standard input can be read only once: give - to one option")
    for kind in ("text", "html"):
        if (file := options.pop(f"{kind}_file")) is not None:
            if options[f"{kind}_body"] is not None:
                raise BadInput(f"give --{kind} or --{kind}-file, not both")
            try:
                options[f"{kind}_body"] = _read(file).decode("utf-8-sig")
            except UnicodeDecodeError:
                raise BadInput(f"--{kind}-file is not UTF-8") from None
    options["headers"] = _headers(options["headers"])
    options["vars"] = _vars(options["vars"]) or None
    if options["vars"] and options["template"] is None:
        raise BadInput("--var needs --template")
    options["attachments"] = [
        {"filename": Path(file.name).name, "content": base64.b64encode(_read(file)).decode()}
        for file in options["attachments"]
    ]
    for column, header in RECIPIENT_HEADERS.items():
        options[column] = _addresses(options[column], f"--{header.lower()}") if options[column] else None
    if reply_to := (options["reply_to"] or "").strip():
        checked(members(reply_to), "--reply-to", are_recipients=False)
    if options["envelope_from"] not in (None, "", NULL_SENDER):
        checked([options["envelope_from"]], "--envelope-from", are_recipients=False)
    columns = {column: value for column, value in options.items() if value is not None}
    if not (columns.keys() & {"text_body", "html_body", "template"} or options["attachments"]):
        columns = _finished_message({column: value for column, value in columns.items() if value != ""})
    if not columns.get("from_addr") or len(_addresses([columns["from_addr"]], "--from")) != 1:
        raise BadInput("give one sender with --from")
    if not any(map(columns.get, RECIPIENT_HEADERS)):
        raise BadInput("no recipient: give --to, --cc or --bcc")
    return columns


def _addresses(values: Sequence[str], option: str) -> list[str]:
    are_recipients = option != "--from"
    return [
        address
        for value in values
        for address in checked(members(value, are_recipients), option, are_recipients=are_recipients)
    ]


def _read(file: IO[bytes]) -> bytes:
    content = file.read(MAX_BYTES + 1)
    if len(content) > MAX_BYTES:
        raise BadInput(f"{plain(file.name)} is over the limit of 42 MB")
    return content


def _headers(lines: tuple[str, ...]) -> dict[str, str]:
    headers: dict[str, str] = {}
    for line in lines:
        name, colon, value = map(str.strip, line.partition(":"))
        if not colon:
            raise BadInput(f"--header {line!r}: write 'Name: value'")
        if name.lower() in map(str.lower, headers):
            raise BadInput(f"--header {name!r} is given twice")
        headers[name] = value
    return headers


def _vars(pairs: tuple[str, ...]) -> dict[str, str]:
    values: dict[str, str] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not equals:
            raise BadInput("--var: write NAME=VALUE")
        if (name := name.strip()) in values:
            raise BadInput(f"--var {name!r} is given twice")
        values[name] = value
    return values


def _finished_message(given: dict[str, Any]) -> dict[str, Any]:
    if any(map(given.get, ("subject", "reply_to", "headers"))):
        raise BadInput(
            "--subject, --reply-to and --header need a body, and cannot change an .eml: "
            "give --text, --html or --attach, or --text-file - to read the body from standard input"
        )
    if sys.stdin.isatty() or not (raw := _read(sys.stdin.buffer)):
        raise BadInput(
            "no content: give --text, --html, --attach or --template, or an .eml on standard input"
        )
    columns = columns_for(raw, given=given)
    if any(map(given.get, RECIPIENT_HEADERS)):
        click.echo("The options name the recipients: the message's To, Cc and Bcc are not used.", err=True)
    return columns


async def _send(url: str, columns: dict[str, Any], timeout: float | None, as_json: bool) -> int:
    with contextlib.closing(Database(url)) as database:
        id = await _enqueue(database, columns)
        if not as_json:
            click.echo(id)
        elif timeout is None:
            print_json({"id": id})
        if timeout is None:
            return 0
        progress = await _wait(database, id, timeout)
    if as_json:
        print_json(progress)
    else:
        for recipient in progress.recipients:
            click.echo(plain(f"{recipient.status:<9} {recipient.address}  {recipient.reply or ''}".rstrip()))
    if progress.under_way:
        click.echo(plain(f"Message {id} is not finished, and stays queued. {_why(progress)}"), err=True)
        return STILL_QUEUED
    if progress.status == "parked":
        click.echo(f"Message {id} is parked: it may have arrived. Sending it again risks a copy.", err=True)
        return PARKED
    return 0 if progress.status == "sent" else NOT_SENT


async def _enqueue(database: Database, columns: dict[str, Any]) -> int:
    try:
        return await outbox.enqueue(database, columns)
    except RecursionError:
        raise BadInput(f"--metadata: {_TOO_DEEP}") from None
    except DatabaseError as error:
        if error.is_about_the_data:
            raise BadInput(plain(str(error).removeprefix("database: "))) from None
        raise


async def _wait(database: Database, id: int, timeout: float) -> outbox.Progress:
    deadline = time.monotonic() + timeout
    while True:
        try:
            progress = await outbox.progress(database, id)
        except DatabaseError as error:
            if time.monotonic() >= deadline:
                raise MailerError(f"message {id} is enqueued, but its outcome is unknown: {error}") from None
        else:
            if progress is None:
                raise MailerError(f"message {id} was enqueued, and then deleted")
            if not progress.under_way or time.monotonic() >= deadline:
                return progress
        await asyncio.sleep(_POLL_SECONDS)


def _why(progress: outbox.Progress) -> str:
    if progress.scheduled_for:
        return f"It is scheduled for {progress.scheduled_for.isoformat(timespec='seconds')}."
    if progress.next_attempt_at is None:
        return "A worker is sending it now."
    if progress.last_reply:
        due = progress.next_attempt_at.isoformat(timespec="seconds")
        return f"The next try is due at {due}. The last reply: {progress.last_reply}"
    return (
        "No worker has tried it: either `mailer run` is not running, or it is busy or held (`mailer check`)."
    )
