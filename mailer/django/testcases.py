"""Noticing Django's TestCase, which cleans up by rolling back, and so must not be committed behind."""

import threading
import weakref
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper

# Those of every thread: an async test's code runs in another one than its transaction.
_connections: weakref.WeakSet[BaseDatabaseWrapper] = weakref.WeakSet()
_lock = threading.Lock()


def remember(*, connection: BaseDatabaseWrapper, **_: Any) -> None:
    """Receives `connection_created`."""
    with _lock:
        _connections.add(connection)


def is_running_on(connection: BaseDatabaseWrapper) -> bool:
    # Django marks these blocks for `atomic(durable=True)`, which has the same question.
    return any(getattr(block, "_from_testcase", False) for block in connection.atomic_blocks)


def is_running(alias: str) -> bool:
    with _lock:
        return any(each.alias == alias and is_running_on(each) for each in _connections)
