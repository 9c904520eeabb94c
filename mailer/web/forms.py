"""Reading what a browser sent, and saying what is wrong with it."""

import re
from collections.abc import Collection, Mapping
from datetime import UTC, datetime

from aiohttp import web

from mailer.decisions import parse_send_at
from mailer.web.rendering import Refusal

Fields = Mapping[str, str]

LONGEST_TEXT = 1000

_NOT_STORABLE = re.compile("[\x00\ud800-\udfff]")


def queried(request: web.Request) -> Fields:
    return _cleaned(request.query)


async def posted(request: web.Request) -> Fields:
    if request.content_type != "application/x-www-form-urlencoded":
        return {}
    try:
        return _cleaned(await request.post())
    except LookupError, ValueError:
        raise bad("The form is not UTF-8 text.") from None


def required(fields: Fields, name: str, longest: int) -> str:
    if not 0 < len(fields.get(name, "")) <= longest:
        raise bad(f"Give a {name} of 1 to {longest:,} characters: it goes on record.")
    return fields[name]


def reason(fields: Fields) -> str:
    return required(fields, "reason", LONGEST_TEXT)


def one_of(fields: Fields, name: str, allowed: Collection[str]) -> str:
    if (value := fields.get(name, "").lower()) not in allowed:
        raise bad(f"The {name} must be one of {', '.join(allowed)}.")
    return value


def number(fields: Fields, name: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", fields.get(name, "")):
        raise bad(f"“{name}” must be a whole number.")
    return int(fields[name])


def seen_at(fields: Fields) -> datetime:
    """When the page that holds this form was read from the database."""
    try:
        return datetime.fromisoformat(fields.get("seen_at", "")).astimezone(UTC)
    except OverflowError, ValueError:
        raise bad("The form does not say when it was shown. Load the page again.") from None


def send_at(fields: Fields) -> datetime:
    if "send_at" not in fields:
        raise bad("Nothing was changed. Give the new time, such as 2027-01-31 14:30, 2h or now.")
    try:
        return parse_send_at(fields["send_at"], datetime.now(UTC))
    except ValueError as error:
        raise bad(f"Nothing was changed. The new time: {error}.") from None


def _cleaned(given: Mapping[str, object]) -> Fields:
    fields = {name: text for name, value in given.items() if (text := str(value).strip())}
    if any(map(_NOT_STORABLE.search, fields.values())):
        raise bad("A field holds a character that is not text.")
    return fields


def bad(advice: str) -> Refusal:
    return Refusal(400, "That cannot be used", advice)
