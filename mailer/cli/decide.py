"""`mailer cancel`, `reschedule`, `retry`, `resend-anyway`, `confirm`, `discard` and `park`"""

import sys
from datetime import datetime
from typing import Any

import click
from msgspec import Struct

from mailer.cli import inputs, layout
from mailer.cli.output import json_option, print_json
from mailer.cli.progress import Progress
from mailer.cli.session import with_database
from mailer.decisions import DECISIONS, TWICE, Leftovers, done
from mailer.errors import MailerError
from mailer.store import actions
from mailer.store.database import Database, DatabaseError
from mailer.store.filters import Filter
from mailer.store.selection import select
from mailer.wording import counted

_EXAMPLES = 10
_HOW = """Give ids, or filters, or --all. With filters or --all it shows the count and asks first.
The exit code is 1 if it does not apply to an id, or to any message; other ids are still done."""
_WHOM = "With --cause, --reply or --recipient it changes only such recipients."


class Refusal(Struct):
    id: int
    error: str


class Plan(Struct):
    ids: list[int]
    seen_at: datetime
    examples: list[actions.Standing]
    refused: list[Refusal]  # Of the ids that were given.
    whom: actions.Whom
    left: Leftovers
    risks_a_copy: bool
    send_at: datetime | None


def _command(action: str, more: str = "", whom: str = _WHOM) -> click.Command:
    @click.command(action.replace("_", "-"), help=f"{DECISIONS[action].effect} {more}\n\n{_HOW} {whom}")
    @click.argument("ids", nargs=-1, type=inputs.message_id, metavar="[ID]...")
    @click.option("--reason", type=inputs.text, metavar="TEXT", help="Why. Required: it goes on record.")
    @click.option("--all", "everything", is_flag=True, help="Every message that it applies to.")
    @inputs.filter_options
    @click.option("--dry-run", is_flag=True, help="Show what it would do, and change nothing.")
    @click.option("--yes", "-y", is_flag=True, help="Do not ask.")
    @json_option
    def command(
        ids: tuple[int, ...],
        reason: str | None,
        everything: bool,
        dry_run: bool,
        yes: bool,
        as_json: bool,
        anyway: bool = False,
        send_at: datetime | None = None,
        **filters: Any,
    ) -> None:
        wanted = inputs.as_filter(filters)
        in_bulk = everything or wanted != Filter()
        if ids and in_bulk:
            raise click.UsageError("give ids, or filters or --all, not both")
        if not ids and not in_bulk:
            raise click.UsageError("say which messages: give ids, filters such as --queue, or --all")
        if not reason and not dry_run:
            raise click.UsageError("give --reason TEXT: it goes on record")

        if in_bulk:
            plan = with_database(lambda database: _plan_by_filter(database, action, wanted, anyway, send_at))
        else:
            plan = with_database(lambda database: _plan_by_ids(database, action, sorted(set(ids)), send_at))
        changed: list[int] = []
        if plan.ids and (plan.risks_a_copy or action == "resend_anyway"):
            click.secho(TWICE, fg="yellow", err=True)
        if plan.ids and reason and not dry_run:
            if in_bulk and not yes:
                _ask(action, plan)
            changed = _carry_out(action, plan, reason, explain=not in_bulk)
        _report(action, plan, changed, dry_run=dry_run, as_json=as_json)
        if plan.refused or not (changed or dry_run):
            sys.exit(1)

    return command


async def _plan_by_filter(
    database: Database, action: str, wanted: Filter, anyway: bool, send_at: datetime | None
) -> Plan:
    found = await select(database, action, wanted, send_at)
    ids = found.settle(anyway=anyway, advice=": add --anyway to risk a second copy")
    examples = await actions.standings(database, action, ids[:_EXAMPLES], found.whom)
    return Plan(ids, found.seen_at, examples, [], found.whom, found.left, len(ids) > len(found.ids), send_at)


async def _plan_by_ids(database: Database, action: str, ids: list[int], send_at: datetime | None) -> Plan:
    found = await actions.standings(database, action, ids, send_at=send_at)
    fitting = [standing for standing in found if not standing.refusal]
    refused = [Refusal(standing.id, standing.refusal) for standing in found if standing.refusal]
    is_risky = any(standing.may_have_arrived for standing in fitting)
    ids = [standing.id for standing in fitting]
    return Plan(
        ids, found[0].seen_at, fitting[:_EXAMPLES], refused, actions.ANYBODY, Leftovers(), is_risky, send_at
    )


def _ask(action: str, plan: Plan) -> None:
    what = f"{counted(len(plan.ids))} will be {done(action, plan.send_at, layout.moment)}"
    if not sys.stdin.isatty():
        raise click.UsageError(f"nothing was changed: with no terminal to ask on, give --yes, and {what}")
    _examples(plan, err=True)
    _left(plan, err=True)
    click.confirm(f"{what}. Go on?", abort=True, err=True)


def _examples(plan: Plan, *, err: bool) -> None:
    rows = [(example.id, example.status, example.recipient, example.subject) for example in plan.examples]
    layout.table(("ID", "STATUS", "TO", "SUBJECT"), rows, right=["ID"], shrink=("TO", "SUBJECT"), err=err)
    if len(plan.ids) > len(rows):
        click.echo(f"  … and {len(plan.ids) - len(rows):,} more", err=err)


def _left(plan: Plan, *, err: bool) -> None:
    for sentence in plan.left.sentences():
        click.echo(sentence, err=err)


def _carry_out(action: str, plan: Plan, reason: str, *, explain: bool) -> list[int]:
    """Returns the ids that changed. With `explain`, adds the others to the plan's refusals."""
    changed: list[int] = []

    async def work(database: Database) -> None:
        progress = Progress(len(plan.ids))
        try:
            async for batch in actions.apply(
                database,
                action,
                plan.ids,
                reason=reason,
                person=inputs.person(),
                seen_at=plan.seen_at,
                left=plan.left,
                whom=plan.whom,
                send_at=plan.send_at,
            ):
                changed.extend(batch.changed)
                progress.advance(batch.covered)
        finally:
            progress.close()
        if explain and (missed := sorted(set(plan.ids) - set(changed))):
            for late in await actions.standings(database, action, missed, send_at=plan.send_at):
                plan.refused.append(Refusal(late.id, late.refusal or f"message {late.id} has just changed"))

    try:
        with_database(work)
    except (DatabaseError, KeyboardInterrupt) as error:
        if isinstance(error, DatabaseError) and error.is_denied:
            raise
        # The batch that was in flight has committed by now, or never will.
        raise MailerError(
            f"{str(error) or 'interrupted'}: at least {len(changed):,} of {counted(len(plan.ids))} "
            f"{DECISIONS[action].done}; --dry-run shows what is left"
        ) from None
    return changed


def _report(action: str, plan: Plan, changed: list[int], *, dry_run: bool, as_json: bool) -> None:
    result = done(action, plan.send_at, layout.moment)
    for refusal in plan.refused:
        click.echo(f"mailer: {refusal.error}", err=True)
    if not plan.ids and not plan.refused:
        click.echo(f"No message matches that can be {DECISIONS[action].done}.", err=True)
    if as_json:
        outcome = {"matched": len(plan.ids), "changed": len(changed), "ids": plan.ids if dry_run else changed}
        print_json(
            {
                "action": action,
                "dry_run": dry_run,
                **outcome,
                "refused": plan.refused,
                "left": plan.left,
            }
            | ({"send_at": plan.send_at} if plan.send_at else {})
        )
        return
    if plan.ids and dry_run:
        _examples(plan, err=False)
        click.echo(f"{counted(len(plan.ids))} would be {result}. Nothing was changed.")
    elif plan.ids:
        click.echo(f"{counted(len(changed))} {result}.")
    _left(plan, err=False)


cancel, confirm, discard, resend_anyway = map(_command, ("cancel", "confirm", "discard", "resend_anyway"))
park = _command(
    "park",
    "Workers do that by themselves after a restore. Use this before they start on a disk snapshot or a plain "
    "base backup.",
)
reschedule = inputs.option_once(
    "--send-at", type=inputs.send_at, required=True, metavar="TIME", help="When: 2027-01-31 14:30, 2h, now."
)(_command("reschedule", whom=""))
retry = click.option("--anyway", is_flag=True, help="With filters, also mail that may have arrived before.")(
    _command("retry", "Filters find the second kind only by its cause, such as --cause suppressed.")
)
