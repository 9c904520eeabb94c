"""Templates through the command, Python and the review page, and docs/templates.md as it is printed."""

import re
import shlex
from base64 import b64encode
from datetime import date
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import psycopg
import pytest

from mailer import enqueue
from tests.cli.conftest import mailer  # noqa: F401
from tests.web.conftest import client, inline, opened, read, stranger  # noqa: F401

PAGE = (Path(__file__).parents[2] / "docs/templates.md").read_text()
SEND = ("send", "--from", "hi@shop.example", "--to", "ann@example.com")


async def test_the_page_leads_from_subscribers_to_a_mailing_that_one_click_stops(db, mailer, relay, workers):  # noqa: F811
    table, template, mailing, unsubscribe = re.findall(r"```sql\n(.*?)```", PAGE, re.DOTALL)
    trial, status, reschedule = (shlex.split(line) for line in re.findall(r"(?m)^mailer (.*)", PAGE))
    await db.execute(table + template)
    assert (await mailer(*trial)).exit_code == 0
    await db.execute(mailing + mailing)
    tokens = dict(await db.fetch("SELECT email, token::text FROM subscribers"))

    await db.execute(unsubscribe, tokens["bob@example.com"])
    await workers.drain(relay, connections=1)

    assert [each.recipients for each in relay.kept] == [["me@shop.example"], ["ann@example.com"]]
    assert await db.counts() == {"sent": 2, "cancelled": 1}
    message = relay.kept[1].message
    link = f"https://shop.example/unsubscribe/{tokens['ann@example.com']}"
    assert (message["Subject"], message["List-Unsubscribe"]) == ("News for Ann", f"<{link}>")
    assert message["List-Unsubscribe-Post"] == "List-Unsubscribe=One-Click"
    assert f'href="{link}"' in message.get_body().get_content()
    assert "january" in (await mailer(*status)).stdout

    reset = await db.enqueue(to_addrs=["bob@example.com"])
    await db.execute("INSERT INTO subscribers (email) VALUES ('cy@example.com');" + mailing)
    assert (await mailer(*reschedule, "--yes")).exit_code == 0
    await workers.drain(relay)
    assert (await db.status(reset), await db.counts()) == ("sent", {"sent": 3, "cancelled": 1, "queued": 1})


async def test_send_python_show_search_and_the_preview_agree(db, mailer, client, relay, workers):  # noqa: F811
    version = await db.save_template(
        "welcome",
        subject="Greetings to {{name}}",
        text_body="Dear {{name}}",
        html_body='<p>{{name}}</p><img src="cid:logo">',
        attachments=[inline("logo", b"GIF89a")],
    )
    name = "<Zoë> a=b"
    sent = await mailer(
        *SEND, "--template", "welcome", "--var", f" name={name}", "--attach", "-", input=b"own"
    )
    with psycopg.connect(db.url) as connection:
        columns = {"from_addr": "hi@shop.example", "to_addrs": "ann@example.com"}
        ids = [int(sent.stdout), enqueue(connection, **columns, template="welcome", vars={"name": name})]

    await workers.drain(relay)

    assert len((await mailer("list", "--search", "greetings zoë", "--json")).json["messages"]) == 2
    for id, kept in zip(ids, relay.kept, strict=True):
        message = kept.message
        assert message.get_body(["html"]).get_content() == '<p>&lt;Zoë&gt; a=b</p><img src="cid:logo">'
        shown, page = (await mailer("show", id)).stdout, await opened(client, id)
        assert f"Greetings to {name}" in shown
        assert f"welcome, version {version}" in shown and f"welcome, version {version}" in page
        assert "Dear &lt;Zoë&gt; a=b" in page
        html = await read(client, f"/messages/{id}/html")
        assert "<p>&lt;Zoë&gt; a=b</p>" in html and b64encode(b"GIF89a").decode() in html


async def test_python_takes_the_values_that_an_orm_gives(db):
    await db.save_template("bill", subject="{{id}} {{sum}} {{day}} {{n}}", text_body="Hi")
    vars = {"id": UUID(int=1), "sum": Decimal("1.50"), "day": date(2027, 1, 31), "n": 3}

    with psycopg.connect(db.url) as connection:
        id = enqueue(
            connection, from_addr="hi@shop.example", to_addrs="a@b.example", template="bill", vars=vars
        )

    assert (await db.message(id))["subject"] == f"{UUID(int=1)} 1.50 2027-01-31 3"


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--template", "nope"], 'no template "nope"'),
        (["--template", "welcome"], "no value for {{name}}"),
        (["--template", "welcome", "--var", "name"], "NAME=VALUE"),
        (["--template", "welcome", "--var", "name=a", "--var", "name=b"], "given twice"),
        (["--template", "welcome", "--var", "name=a", "--text", "Hi"], "a template has the content"),
        (["--var", "name=a"], "needs --template"),
    ],
)
async def test_send_names_what_is_wrong(db, mailer, options, cause):  # noqa: F811
    await db.save_template("welcome", text_body="Hi {{name}}")

    result = await mailer(*SEND, *options)

    assert (result.exit_code, await db.counts()) == (2, {})
    assert cause in result.stderr
