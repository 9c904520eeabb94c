"""How much of the server its clients can take."""

from typing import NamedTuple

from mailer.intake.columns import MAX_BYTES


class Limits(NamedTuple):
    message_bytes: int = MAX_BYTES
    recipients: int = 1000  # The outbox's own limit.
    connections: int = 100  # As many as Postfix serves by default.
    # Messages are held in memory, so only a few at a time are read beyond this size. The others wait.
    large_bytes: int = 1_000_000
    large_messages: int = 4
    # To get to DATA, and again to send the message. RFC 5321 §4.5.3.2.7 asks for five minutes.
    seconds: float = 300.0
    login_seconds: float = 30.0  # Where a login is needed, a stranger keeps a connection only this long.
    logins: int = 3  # Tries on one connection.
    commit_seconds: float = 60.0
