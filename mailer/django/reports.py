"""Mail to the admins. It tells of a failure, so it must not share the fate of the caller's transaction."""

import asyncio
import contextlib
import inspect
import sys
import traceback
from collections.abc import Iterator
from types import CodeType

from django.core.mail import mail_admins
from django.db import Error, connections, transaction
from django.db.backends.base.base import BaseDatabaseWrapper
from django.utils.log import AdminEmailHandler

from mailer.client import Columns, enqueue
from mailer.django import testcases
from mailer.django.databases import second_connection
from mailer.errors import MailerError

# Only the stack tells a report from other mail. Sender, recipients and subject can be the same for
# `mail_managers`, or for an admin's own receipt.
_MAIL_ADMINS = inspect.unwrap(mail_admins).__code__
_LOG_HANDLER = inspect.unwrap(AdminEmailHandler.emit).__code__


def is_being_sent() -> bool:
    return _is_called_from(_MAIL_ADMINS, _LOG_HANDLER)


def is_from_logging() -> bool:
    return _is_called_from(_LOG_HANDLER)


def commit(database: BaseDatabaseWrapper, row: Columns) -> int:
    """Enqueues it at once, whatever state the caller's connection is in, and from async code too."""
    if testcases.is_running_on(database):  # There the test can see it, unless its transaction is broken.
        with contextlib.suppress(Error), transaction.atomic(database.alias):
            return enqueue(database, **row)
    if _is_called_from(_commit_apart.__code__):  # Connecting can log an error, and would again.
        raise MailerError("it was made while another report was being enqueued")
    with _outside_the_event_loop():
        return _commit_apart(database, row)


def _commit_apart(database: BaseDatabaseWrapper, row: Columns) -> int:
    with second_connection(database) as second, second.cursor() as cursor:
        cursor.execute("BEGIN")
        cursor.execute("SET LOCAL lock_timeout = '5s'")  # The holder may be the caller, who waits for us.
        id = enqueue(second, **row)
        cursor.execute("ROLLBACK" if testcases.is_running(database.alias) else "COMMIT")
    return id


def _is_called_from(*functions: CodeType) -> bool:
    return any(frame.f_code in functions for frame, _ in traceback.walk_stack(sys._getframe()))


@contextlib.contextmanager
def _outside_the_event_loop() -> Iterator[None]:
    """Django connects only where no loop runs. The loop waits, as it would for Django's SMTP backend.

    Another thread would not do: if it logged, it would wait for the handler's lock, which this one holds.
    """
    loop = asyncio._get_running_loop()
    asyncio._set_running_loop(None)
    were_open = [each for each in connections.all(initialized_only=True) if each.connection]
    try:
        yield
    finally:
        for each in connections.all(initialized_only=True):
            if each.connection and each not in were_open:  # A receiver of `connection_created` opened it.
                with contextlib.suppress(Error):
                    each.close()
        asyncio._set_running_loop(loop)
