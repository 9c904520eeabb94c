"""The `mailer` command. A subcommand's module is imported only when it runs."""

import importlib
from typing import Any

import click

from mailer.cli.output import plain
from mailer.errors import MailerError

# name: (module, what it does)
_COMMANDS = {
    "migrate": ("migrate", "Create or upgrade the schema."),
    "run": ("run", "Deliver mail until stopped."),
    "check": ("check", "Try the database and the relays, and show the settings."),
    "send": ("send", "Enqueue one message, from options or an .eml file."),
    "smtpd": ("smtpd", "Take mail by SMTP, and enqueue it."),
    "sendmail": ("sendmail", "Enqueue one message, for programs that call sendmail."),
    "status": ("status", "Show what needs attention, the mailings, queues and workers."),
    "list": ("listing", "Find messages."),
    "show": ("show", "Show one message's recipients and timeline."),
    "cancel": ("decide", "Stop mail that is not yet on its way."),
    "reschedule": ("decide", "Move queued mail to another time."),
    "retry": ("decide", "Queue failed mail again."),
    "resend-anyway": ("decide", "Queue parked mail again, at the risk of a duplicate."),
    "confirm": ("decide", "Record that parked mail did arrive."),
    "discard": ("decide", "Give up on failed or parked mail."),
    "park": ("decide", "Set unfinished mail aside for review, after a restore."),
    "suppressions": ("suppressions", "Look up, add, lift or import addresses that are not mailed."),
    "forget": ("forget", "Erase one person from all mail."),
    "pause": ("pause", "Stop sending on all workers: a queue, a relay or all."),
    "resume": ("pause", "End a pause."),
    "events": ("events", "Settle parked mail and note bounces, from events or a log."),
    "grant": ("grant", "Give a role a queue, or worker, operator or support rights."),
    "web": ("web", "Serve the review page."),
    "demo": ("demo", "Show it working, on a private database and relay."),
}


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        cmd_name = cmd_name.replace("_", "-")  # As SQL spells it.
        if cmd_name not in _COMMANDS:
            return None
        module = importlib.import_module(f"mailer.cli.{_COMMANDS[cmd_name][0]}")
        return next(c for c in vars(module).values() if isinstance(c, click.Command) and c.name == cmd_name)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl([(name, summary) for name, (_, summary) in _COMMANDS.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except MailerError as error:
            click.echo(f"mailer: {plain(str(error))}", err=True)
            ctx.exit(error.exit_code)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="mailer")
def main() -> None:
    """INSERT a row in PostgreSQL; get exactly one mail, or a visible reason why not.

    Set MAILER_DATABASE_URL, and MAILER_SMTP_URL for the worker.
    """
