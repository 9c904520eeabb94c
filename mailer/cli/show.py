"""`mailer show`"""

import json
from datetime import datetime

import click
import msgspec

from mailer.cli import inputs, layout
from mailer.cli.output import json_option, print_json
from mailer.cli.session import with_database
from mailer.errors import MailerError
from mailer.store.history import Action, History, PastAttempt, history
from mailer.wording import age, command, counted

_LABELS = 15
_STATUSES = 13
_CHOICES = {
    "confirm": "it did arrive",
    "resend_anyway": "it may arrive twice",
    "retry": "once the cause is mended",
    "discard": "give it up",
    "cancel": "stop it",
}


@click.command()
@click.argument("id", type=inputs.message_id)
@json_option
def show(id: int, as_json: bool) -> None:
    """Show a message's recipients and timeline. For parked mail, say what to look for in the relay's log."""
    message = with_database(lambda database: history(database, id))
    if message is None:
        raise MailerError(f"there is no message {id}")
    if as_json:
        print_json(msgspec.structs.asdict(message) | {"in_doubt": message.attempts_in_doubt()})
        return
    status = click.style(message.status, fg=layout.COLOURS.get(message.status), bold=True)
    click.echo(click.style(f"Message {id} is ", bold=True) + status)
    _fields(_particulars(message))
    layout.heading("Recipients")
    for recipient in message.recipients:
        colour = layout.COLOURS.get(recipient.status)
        layout.paragraph(recipient.address, label=f"  {recipient.status}", indent=_STATUSES, colour=colour)
        if recipient.reply:
            layout.paragraph(recipient.reply, indent=_STATUSES)
        if recipient.delivery_at:
            detail = f": {recipient.delivery_detail}" if recipient.delivery_detail else ""
            moment = layout.moment(recipient.delivery_at)
            layout.paragraph(f"{recipient.delivery} {moment}{detail}", indent=_STATUSES)
    _timeline(message)
    if message.status == "parked":
        _doubt(message)
    if choices := [action for action in _CHOICES if action in message.possible_actions]:
        layout.heading("What you can do")
        lines = [command(action.replace("_", "-"), id, "--reason", "WHY") for action in choices]
        for action, line in zip(choices, lines, strict=True):
            layout.suggest(line.ljust(max(map(len, lines))), indent=2, note=_CHOICES[action])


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
        "Message-ID": message.message_id_header,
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


def _timeline(message: History) -> None:
    layout.heading("Timeline")
    lines = [(message.created_at, "enqueued", None), *map(_step, message.timeline())]
    for time, what, detail in lines:
        label = f"  {layout.moment(time, '%Y-%m-%d %H:%M:%S')}  "
        layout.paragraph(what, label=label, indent=len(label))
        if detail:
            layout.paragraph(detail, indent=len(label) + 2)


def _step(step: PastAttempt | Action) -> tuple[datetime, str, str | None]:
    if isinstance(step, Action):
        what = f"{step.action.replace('_', '-')} by {step.actor}, for {counted(step.recipients, 'recipient')}"
        return step.at, what, step.reason
    outcome = (step.outcome or "under way").replace("_", " ")
    return step.started_at, f"{outcome} (relay {step.relay}, stage {step.stage})", step.reply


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
