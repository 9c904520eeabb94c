"""`mailer show`"""

import json

import click
import msgspec

from mailer.cli import inputs, layout
from mailer.cli.output import json_option, print_json
from mailer.cli.session import with_database
from mailer.decisions import DECISIONS, OFFERED, TWICE
from mailer.errors import MailerError
from mailer.store import actions
from mailer.store.database import Database
from mailer.store.history import History, history
from mailer.store.waiting import surroundings
from mailer.timeline import timeline
from mailer.waiting import why_it_waits
from mailer.wording import age, command

_LABELS = 15
_STATUSES = 14
_TIMES = 23


@click.command()
@click.argument("id", type=inputs.message_id)
@json_option
def show(id: int, as_json: bool) -> None:
    """Show a message's recipients and timeline. For parked mail, say what to look for in the relay's log."""
    message, reasons, options = with_database(lambda database: _load(database, id))
    possible = [action for action, option in options.items() if option.recipients]
    if as_json:
        told = {"verdict": message.verdict, "waits_because": reasons, "timeline": timeline(message)}
        print_json(
            msgspec.structs.asdict(message)
            | told
            | {"in_doubt": message.attempts_in_doubt(), "possible_actions": possible}
        )
        return
    verdict = click.style(message.verdict, fg=layout.COLOURS.get(message.verdict), bold=True)
    click.echo(click.style(f"Message {id}: ", bold=True) + verdict)
    _fields(_particulars(message))
    if reasons:
        layout.heading("Why it waits")
        for reason in reasons:
            layout.paragraph(reason)
    _recipients(message)
    _timeline(message)
    if message.status == "parked":
        _doubt(message)
    if choices := [action for action in OFFERED if action in possible]:
        layout.heading("What you can do")
        for action in choices:
            when = ("--send-at", "TIME") if action == "reschedule" else ()
            layout.suggest(command(action.replace("_", "-"), id, *when, "--reason", "WHY"), indent=2)
            layout.paragraph(DECISIONS[action].effect, indent=6)
            if options[action].may_have_arrived:
                layout.paragraph(TWICE, indent=6)


async def _load(database: Database, id: int) -> tuple[History, list[str], dict[str, actions.Option]]:
    """The message, why it waits, and what can be done."""
    if (message := await history(database, id)) is None:
        raise MailerError(f"there is no message {id}")
    reasons = why_it_waits(message, await surroundings(database, message))
    return message, reasons, await actions.options(database, id)


def _fields(fields: dict[str, object]) -> None:
    for label, value in fields.items():
        if value:
            layout.paragraph(str(value), label=f"  {label}", indent=_LABELS)


def _particulars(message: History) -> dict[str, object]:
    next_try = None
    if message.next_attempt_at:
        wait = (message.next_attempt_at - message.seen_at).total_seconds()
        next_try = f"{layout.moment(message.next_attempt_at)}, in {age(wait)}" if wait > 0 else "due now"
    waited = (message.seen_at - message.created_at).total_seconds()
    return {
        "Subject": message.subject,
        "From": message.from_addr,
        "Reply-To": message.reply_to,
        "Message-ID": message.message_id_header,
        "Template": message.made_from,
        "Queue": message.queue,
        "Tag": message.tag,
        "Priority": message.priority,
        "Key": message.idempotency_key,
        "Metadata": message.metadata and json.dumps(message.metadata, ensure_ascii=False),
        "Enqueued": f"{layout.moment(message.created_at)}, {age(waited)} ago",
        "Not before": message.send_at and layout.moment(message.send_at),
        "Expires": message.expires_at,
        "Next try": next_try,
    }


def _recipients(message: History) -> None:
    layout.heading("Recipients")
    for verdict, group in message.by_verdict().items():
        for recipient in group:
            who = f"{recipient.field}: {recipient.address}" if recipient.field else recipient.address
            layout.paragraph(who, label=f"  {verdict}", indent=_STATUSES, colour=layout.COLOURS.get(verdict))
            if recipient.reply:
                layout.paragraph(recipient.reply, indent=_STATUSES)
            if recipient.delivery_at:
                detail = f": {recipient.delivery_detail}" if recipient.delivery_detail else ""
                moment = layout.moment(recipient.delivery_at)
                layout.paragraph(f"{recipient.delivery} {moment}{detail}", indent=_STATUSES)


def _timeline(message: History) -> None:
    layout.heading("Timeline")
    for step in timeline(message):
        time = layout.moment(step.at, "%Y-%m-%d %H:%M:%S") if step.at else "time not on record"
        until = f", the last at {layout.moment(step.until)}" if step.until else ""
        relay = f" (relay {step.relay})" if step.relay else ""
        layout.paragraph(step.text + until + relay, label=f"  {time}", indent=_TIMES)
        if step.detail:
            layout.paragraph(step.detail, indent=_TIMES + 2)


def _doubt(message: History) -> None:
    layout.heading("It may have arrived. Look in the relay's log for")
    _fields({"Message-ID": message.message_id_header})
    attempts = message.attempts_in_doubt()
    for attempt in attempts:
        time = layout.moment(attempt.started_at)
        if attempt.finished_at and (end := layout.moment(attempt.finished_at)) != time:
            time += f" to {end}"
        token = f"X-Mailer-Token: {attempt.delivery_token}"
        _fields({"Header": token, "Relay": attempt.relay, "Time": time})
    if not attempts:
        _fields({"Time": f"after {layout.moment(message.created_at)}", "Token": "none is on record"})
