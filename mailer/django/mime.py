"""A message as Django writes it, made fit for any relay."""

import binascii
import copy
import email.policy
import uuid
from email.message import Message
from email.utils import getaddresses
from typing import Any

import django
from django.core.mail import EmailMessage

from mailer.message import BadAddress, parse_address


def as_bytes(message: EmailMessage) -> bytes:
    named: Any = copy.copy(message)
    if not any(name.lower() == "message-id" for name in message.extra_headers):
        # Django's would show this machine's name, which it can take seconds to look up.
        named.extra_headers = {**message.extra_headers, "Message-ID": _message_id(str(message.from_email))}
    mime = named.message(policy=_policy(message)) if django.VERSION >= (6, 0) else named.message()
    _encode_8bit_parts(mime)
    written: bytes = mime.as_bytes()
    return written


def _message_id(sender: str) -> str:
    try:
        domain = parse_address(sender).spec.rpartition("@")[2]
    except BadAddress:
        domain = "mailer.invalid"
    return f"<{uuid.uuid4()}@{domain}>"


def _policy(message: EmailMessage) -> email.policy.EmailPolicy[Any]:
    """What stands before an @ has no encoded form, so one that is not ASCII needs SMTPUTF8."""
    shown = [str(each) for each in (message.from_email, *message.to, *message.cc, *message.reply_to)]
    is_ascii = all(address.rpartition("@")[0].isascii() for _, address in getaddresses(shown, strict=False))
    return email.policy.SMTP if is_ascii else email.policy.SMTPUTF8


def _encode_8bit_parts(part: Any) -> None:
    """Django leaves non-ASCII text unencoded, which a relay without 8BITMIME cannot take."""
    if part.get_content_type() == "multipart/signed":
        return
    if part.is_multipart():
        for each in part.get_payload():
            _encode_8bit_parts(each)
    elif str(part.get("Content-Transfer-Encoding", "7bit")).lower() in ("7bit", "8bit"):
        content = part.get_payload(decode=True) or b""
        if not content.isascii() or b"\0" in content:
            del part["Content-Transfer-Encoding"]
            part["Content-Transfer-Encoding"] = "quoted-printable"
            Message.set_payload(part, binascii.b2a_qp(content).decode())
