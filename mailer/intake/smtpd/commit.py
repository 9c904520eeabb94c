"""Putting one message in the outbox, and the reply that tells the client what became of it."""

import asyncio

import structlog

from mailer.errors import MailerError, NoSchema
from mailer.intake.columns import Envelope, columns_for
from mailer.intake.smtpd.group_commit import GroupCommit
from mailer.message import BadMessage
from mailer.store import outbox
from mailer.store.database import DatabaseError
from mailer.telemetry.privacy import gist_of, without_addresses

log = structlog.get_logger()

_LONGEST_REPLY = 510  # RFC 5321 §4.5.3.1.5


async def commit(commits: GroupCommit, raw: bytes, envelope: Envelope, seconds: float) -> str:
    """The reply is 250 only once the message is durable."""
    try:
        columns = columns_for(raw, envelope)
        async with asyncio.timeout(seconds):
            id = await commits.enqueue(columns)
    except BadMessage as error:
        return refusal("554 5.6.0", str(error))
    except DatabaseError as error:
        if error.is_about_the_data:
            is_ours = error.problem.startswith("mailer.")  # Those quote none of the mail.
            return refusal("554 5.6.0", error.problem, None if is_ours else error.summary)
        if denial := outbox.denial_of_message(error):
            return refusal("550 5.7.1", denial)
        return _deferral(gist_of(error))
    except NoSchema as error:
        return _deferral(str(error), "The database needs `mailer migrate`")
    except MailerError as error:
        return _deferral(gist_of(error))
    except TimeoutError:
        return _deferral("database: no answer in time")
    log.info("mail_enqueued", id=id, size=len(raw), recipients=len(envelope.recipients))
    return f"250 2.0.0 Queued as {id}"


def refusal(codes: str, cause: str, logged: str | None = None) -> str:
    """Logs it, and returns the reply as one line of ASCII."""
    log.warning("mail_refused", reply=codes, cause=without_addresses(logged or cause))
    return f"{codes} {cause}".encode("unicode_escape").decode()[:_LONGEST_REPLY]


def _deferral(logged: str, told: str = "The database is not available") -> str:
    log.warning("mail_deferred", error=logged)
    return f"451 4.3.0 {told}: try again later"
