"""`mailer migrate`"""

import asyncio

import click

from mailer import config
from mailer.cli.output import json_option, plain, print_json
from mailer.errors import NoDatabaseUrl
from mailer.store import migrations


@click.command()
@click.option(
    "--sql", is_flag=True, help="Print the SQL, and change nothing. With no database set: a whole install."
)
@json_option
def migrate(sql: bool, as_json: bool) -> None:
    """Create or upgrade the schema `mailer`. Safe to repeat, and to run from two places at once."""
    if sql:
        _print_script(as_json)
    else:
        _apply(as_json)


def _print_script(as_json: bool) -> None:
    try:
        url = config.database_url()
    except NoDatabaseUrl:
        url = None
    script = asyncio.run(migrations.script(url))
    if as_json:
        print_json({"sql": script})
    else:
        click.echo(script, nl=False)


def _apply(as_json: bool) -> None:
    applied: list[str] = []
    reasons: set[str] = set()

    def on_applied(step: str) -> None:
        applied.append(step)
        if not as_json:
            click.echo(f"Applied {step}")

    def on_wait(reason: str) -> None:
        if reason not in reasons:
            reasons.add(reason)
            click.echo(plain(f"Waiting: {reason}"), err=True)

    asyncio.run(migrations.migrate(config.database_url(), on_applied=on_applied, on_wait=on_wait))
    if as_json:
        print_json({"applied": applied})
    elif not applied:
        click.echo("The schema is up to date.")
