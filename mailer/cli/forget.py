"""`mailer forget`"""

import click

from mailer.cli import inputs
from mailer.cli.output import json_option, print_json
from mailer.cli.session import with_database
from mailer.message import BadAddress, parse_address
from mailer.store import actions
from mailer.wording import counted


def _address(typed: str) -> str:
    try:
        parse_address(inputs.text(typed), True)
    except BadAddress as error:
        raise ValueError(str(error)) from None
    return typed


@click.command()
@click.argument("address", type=_address)
@click.option("--as-sender", is_flag=True, help="Also cancel unsent mail from this address.")
@json_option
def forget(address: str, as_sender: bool, as_json: bool) -> None:
    """Erase one person from all mail. This cannot be undone.

    Unsent mail to them is cancelled, and other recipients still get theirs. A suppression goes on
    holding, under a digest of the address.
    """
    count = with_database(lambda database: actions.forget(database, address, as_sender=as_sender))
    if as_json:
        print_json({"messages": count})
    else:
        click.echo(f"The address was erased from {counted(count)}.")
