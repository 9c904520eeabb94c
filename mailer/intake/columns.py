"""From a finished message to the columns of its row, for `send`, `smtpd` and `sendmail` alike."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from mailer.intake.addresses import RECIPIENT_HEADERS, Fields, addresses_of, elements_of
from mailer.intake.options import take_options
from mailer.message import BadMessage
from mailer.message.address import normal_address
from mailer.message.raw import has, split_message

MAX_BYTES = 42_000_000  # The outbox's own limit, which callers apply before they have read more.
NULL_SENDER = "<>"


class Envelope(NamedTuple):
    sender: str  # Where bounces go, or NULL_SENDER.
    recipients: Sequence[str]


def columns_for(
    raw: bytes, envelope: Envelope | None = None, given: Mapping[str, Any] = {}
) -> dict[str, Any]:
    """`given` are columns that win over what the message says. Raises BadMessage.

    An envelope alone decides who gets the mail. It comes from a mail client, which repeats a submission when
    it misses the answer, so a repeat gets the same key. Without an envelope, the headers decide.
    """
    fields, body_start = split_message(raw)
    if b"\0" in raw:
        raise BadMessage(
            "the message holds a NUL byte, which SMTP cannot carry: encode binary parts as base64"
        )
    columns = take_options(raw, (fields, body_start)) | dict(given)
    if envelope is None:
        return _from_headers(fields, given) | columns
    if "idempotency_key" not in columns and has(fields, "message-id"):
        columns["idempotency_key"] = _key(raw, envelope)
    return _from_envelope(fields, envelope) | columns


def _from_headers(fields: Fields, given: Mapping[str, Any]) -> dict[str, Any]:
    columns: dict[str, Any] = {}
    if "from_addr" not in given:
        senders = addresses_of(fields, "From")
        if len(senders) != 1:
            raise BadMessage(f"the From header has {len(senders)} addresses: give one sender with --from")
        columns["from_addr"] = senders[0]
    # All three or none: a trial with --to must not reach the real Cc.
    if given.keys().isdisjoint(RECIPIENT_HEADERS):
        columns |= {column: addresses_of(fields, name) for column, name in RECIPIENT_HEADERS.items()}
    return columns


def _from_envelope(fields: Fields, envelope: Envelope) -> dict[str, Any]:
    """Here the headers only say how the message is listed, so one that cannot be read is no error."""
    author = next(filter(normal_address, elements_of(fields, "From")), envelope.sender)
    if author == NULL_SENDER:
        raise BadMessage("the message has no sender: with a null sender, it needs an address in From")
    column_of = {
        normal_address(element): column
        for column in ("cc_addrs", "to_addrs")
        for element in elements_of(fields, RECIPIENT_HEADERS[column])
    }
    recipients: dict[str, list[str]] = {column: [] for column in RECIPIENT_HEADERS}
    for address in dict.fromkeys(envelope.recipients):
        recipients[column_of.get(normal_address(address), "bcc_addrs")].append(address)
    return {"from_addr": author, "envelope_from": envelope.sender, **recipients}


def _key(raw: bytes, envelope: Envelope) -> str:
    """No address holds a line break, so two different submissions cannot give the hash the same bytes."""
    digest = hashlib.sha256("\n".join([envelope.sender, *sorted(set(envelope.recipients)), "\n"]).encode())
    digest.update(raw)
    return f"sha256:{digest.hexdigest()}"
