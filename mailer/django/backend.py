"""The email backend."""

import contextlib
import logging
import sys
from collections.abc import Iterable
from typing import Any

from django.core.mail import EmailMessage
from django.core.mail.backends.base import BaseEmailBackend
from django.db import Error, transaction

from mailer.client import enqueue
from mailer.django import reports
from mailer.django.databases import outbox_database
from mailer.django.rows import row_for
from mailer.message import BadMessage

_log = logging.getLogger("mailer.django")


class EmailBackend(BaseEmailBackend):
    """Enqueues mail in the caller's transaction, and sets `mailer_id` on each message."""

    def __init__(self, fail_silently: bool = False, *, database: str | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)  # Django 6.1 warns if it is given fail_silently.
        self.fail_silently = fail_silently
        self.database = database

    def send_messages(self, email_messages: Iterable[EmailMessage]) -> int:
        messages = [message for message in email_messages if message.recipients()]
        if reports.is_being_sent():
            return sum(map(self._send_report, messages))
        if self.fail_silently:
            return sum(map(self._send_silently, messages))
        self._send(messages)
        return len(messages)

    def _send(self, messages: list[EmailMessage]) -> None:
        """All or none. The savepoint lets a caller who catches the error go on with its transaction."""
        if not messages:
            return
        database = outbox_database(self.database)
        is_one_statement = len(messages) == 1 and database.get_autocommit()
        with contextlib.nullcontext() if is_one_statement else transaction.atomic(database.alias):
            ids = [enqueue(database, **row_for(message)) for message in messages]
        for message, id in zip(messages, ids, strict=True):
            vars(message)["mailer_id"] = id

    def _send_silently(self, message: EmailMessage) -> bool:
        try:
            self._send([message])
        except (Error, BadMessage) as error:
            _log.warning("A mail was not enqueued: %s", _summary(error))
            return False
        return True

    def _send_report(self, message: EmailMessage) -> bool:
        try:
            vars(message)["mailer_id"] = reports.commit(outbox_database(self.database), row_for(message))
        except Exception as error:
            # With MAILERS, the log handler no longer asks for silence. An error would replace the logged one.
            if not (self.fail_silently or reports.is_from_logging()):
                raise
            # To log this could send another report.
            print(f"mailer: a report to the admins was not enqueued: {_summary(error)}", file=sys.stderr)
            return False
        return True


def _summary(error: Exception) -> str:
    """The later lines of a database's error can quote the mail."""
    return f"{type(error).__name__}: {str(error).partition('\n')[0]}"
