"""What `save_template` and an INSERT accept, and which version a row gets."""

import asyncio
import html
import json

import asyncpg
import pytest
from asyncpg import InvalidParameterValueError as Refused

from tests.support.database import enqueue, save_template
from tests.support.waiting import eventually

FILE = {"filename": "a.txt", "content": "aGk="}
BAD_TEMPLATES = {
    "no content": ({"subject": "Hi"}, "no content"),
    "a condition": (
        {"text_body": "a {{#if x}} b"},
        'text_body has a {{ that starts no placeholder, at "{{#if',
    ),
    "a filter": ({"html_body": "{{ x | upper }}"}, "html_body has a {{"),
    "unclosed": ({"text_body": "x", "subject": "{{x} and {{y}}"}, "subject has a {{"),
    "three braces": ({"html_body": "{{{x}}}"}, "html_body has a {{"),
    "no name": ({"text_body": "x", "headers": {"X-A": "{{}}"}}, "the header X-A has a {{"),
    "a long name": ({"text_body": "{{" + "x" * 101 + "}}"}, "100 characters"),
    "too many": ({"text_body": "{{x}}" * 10_001}, "10,000"),
    "too large": ({"text_body": "x" * 42_000_001}, "42 MB"),
    "an attribute": ({"html_body": '<a title="a > b" href=https://x/{{x}}>'}, "outside quotes"),
    "after a stray quote": ({"html_body": "<img alt=Bob's src={{x}}>"}, 'at "<img alt=Bob\'s src={{"'),
    "after nested quotes": ({"html_body": '<td style="font:"Open Sans"" width={{x}}>'}, "outside quotes"),
    "URL-encoded": ({"html_body": '<a href="https://x/%7B%7Btoken%7D%7D">'}, "%7B%7Btoken%7D%7D"),
    "a tag's name": ({"html_body": "Mail <{{x}}>"}, "outside quotes"),
    "a reserved header": ({"text_body": "x", "headers": {"Bcc": "{{x}}"}}, "Bcc is reserved"),
    "a Message-ID": ({"text_body": "x", "headers": {"message-id": "<a@b>"}}, "message-id cannot be shared"),
    "a Sender": ({"text_body": "x", "headers": {" Sender": "{{x}}"}}, "Sender cannot be shared"),
    "a bad file": ({"attachments": [FILE | {"content": "?"}]}, "not base64"),
}
BAD_ROWS = {
    "unknown": ({"template": "welcom"}, 'no template "welcom"'),
    "no vars": ({"vars": None}, "no value for {{name}}"),
    "another case": ({"vars": {"Name": "Secret"}}, "no value for {{name}}"),
    "null": ({"vars": {"name": None}}, "no value for {{name}}"),
    "an array": ({"vars": ["Secret"]}, "must be a JSON object"),
    "too deep": ({"vars": '{"name": ' + "[" * 200 + "]" * 200 + "}"}, "100 levels"),
    "a subject": ({"subject": "Secret"}, "leave subject"),
    "a body": ({"html_body": "Secret"}, "leave subject"),
    "raw": ({"raw": b"Secret"}, "leave subject"),
    "vars alone": ({"template": " ", "text_body": "Secret"}, "set template too"),
}


@pytest.mark.parametrize("case", BAD_TEMPLATES)
async def test_a_bad_template_is_refused_and_the_last_one_stays(db, case):
    parts, cause = BAD_TEMPLATES[case]
    good = await db.save_template("welcome", text_body="Hi")

    with pytest.raises(Refused, match=r"^mailer\.save_template: ") as refusal:
        await db.save_template("welcome", **parts)

    assert cause in str(refusal.value)
    assert [tuple(row) for row in await db.fetch("SELECT version, is_current FROM mailer.templates")] == [
        (good, True)
    ]


@pytest.mark.parametrize("case", BAD_ROWS)
async def test_a_bad_row_is_refused_by_name_and_without_its_values(db, case):
    columns, cause = BAD_ROWS[case]
    await db.save_template("welcome", text_body="Hi {{name}}")

    with pytest.raises(Refused) as refusal:
        await db.enqueue(**{"template": "welcome", "vars": {"name": "Secret"}} | columns)

    assert cause in str(refusal.value)
    assert "Secret" not in str(refusal.value)


async def test_placeholders_may_stand_wherever_escaping_keeps_them_text(db):
    page = """<!--[if mso]>{{a}}<![endif]--><a title='1 > 0' href = "x/{{ b }}" alt="x<y">"{{prénom}}"</a>
        <style>@media print{p{color:{{c.d-e}}}}</style> 1 < 2 {{\xa0a\xa0}} {{"{{"}}f}}
        <img alt="Shop <{{a}}>" src=a.png?b=c>{{a}}<p class=x>It's {{a}}"""
    await db.save_template("welcome", html_body=page)

    assert set(await db.fetchval("SELECT names FROM mailer.templates")) == {"a", "b", "prénom", "c.d-e"}


async def test_a_row_has_its_subject_and_only_the_values_that_it_needs(db):
    version = await db.save_template(" Welcome\n", subject="Hi {{name}}", text_body="{{total}}")

    id = await db.enqueue(template="WELCOME\r\n", vars={"name": "Ann", "total": 3, "password": "x"})

    message = await db.message(id)
    assert (message["subject"], message["template_version"]) == ("Hi Ann", version)
    assert json.loads(await db.fetchval("SELECT vars FROM mailer.enqueued")) == {"name": "Ann", "total": 3}


async def test_the_size_limit_counts_the_filled_in_message(db):
    await db.save_template("text", text_body="{{x}}" * 1000, attachments=[FILE])
    await db.save_template("html", html_body="{{x}}" * 1000, attachments=[FILE])
    value = "<é>" * 5000

    id = await db.enqueue(template="text", vars={"x": value})
    twin = await db.enqueue(subject=None, text_body=value * 1000, attachments=[FILE])
    with pytest.raises(Refused, match="filled in, the message is over the limit of 42 MB"):
        await db.enqueue(template="html", vars={"x": value})

    size = "SELECT size FROM mailer.outbox WHERE id = $1"
    assert await db.fetchval(size, id) == await db.fetchval(size, twin)


async def test_the_size_counts_a_value_as_the_worker_escapes_it(db):
    value = "".join(map(chr, range(1, 300)))
    await db.save_template("html", html_body="<p>{{x}}")

    ids = [
        await db.enqueue(template="html", vars={"x": value}),
        await db.enqueue(subject=None, text_body=f"<p>{html.escape(value)}"),
    ]

    assert await db.fetchval("SELECT count(DISTINCT size) FROM mailer.outbox WHERE id = ANY($1)", ids) == 1


@pytest.mark.parametrize(
    "change", ["save_template('welcome', text_body => '{{more}}')", "drop_template('welcome')"]
)
async def test_a_repeated_key_gives_the_first_message_whatever_became_of_its_template(db, change):
    call = """SELECT mailer.enqueue('hi@shop.example', '{ann@example.com}',
        template => 'welcome', idempotency_key => $1)"""
    await db.save_template("welcome", text_body="Hi")
    first = await db.fetchval(call, "first")
    await db.execute(f"SELECT mailer.cancel({await db.fetchval(call, 'freed')}, 'No'), mailer.{change}")

    assert await db.fetchval(call, "first") == first
    for key in ("new", "freed"):
        with pytest.raises(Refused):
            await db.fetchval(call, key)
    assert await db.counts() == {"queued": 1, "cancelled": 1}


async def test_a_row_cannot_choose_its_version(db):
    old = await db.save_template("welcome", text_body="Old")
    new = await db.save_template("welcome", text_body="New")

    ids = [await db.enqueue(template="welcome", template_version=old), await db.enqueue(template_version=old)]

    assert [(await db.message(id))["template_version"] for id in ids] == [new, None]


async def test_a_row_looks_in_its_own_queue_and_then_in_the_default_one(db):
    usual = await db.save_template("welcome", text_body="Usual")
    own = await db.save_template("welcome", text_body="Own", queue="shop")

    ids = [await db.enqueue(template="welcome", queue=queue) for queue in (None, "news", "shop")]

    assert [(await db.message(id))["template_version"] for id in ids] == [usual, usual, own]


async def test_two_saves_at_once_leave_one_current_version(db):
    async with db.connect() as first:
        async with first.transaction():
            await save_template(first, "welcome", text_body="First")
            second = asyncio.create_task(db.save_template("welcome", text_body="Second"))
            await eventually(lambda: db.fetchval("SELECT count(*) FROM pg_locks WHERE NOT granted"), 1)
        await second

    assert await db.fetchval("SELECT array_agg(text_body) FROM mailer.templates WHERE is_current") == [
        "Second"
    ]


@pytest.mark.parametrize("isolation", ["read_committed", "repeatable_read"])
async def test_a_save_and_an_insert_do_not_wait_for_each_other(db, isolation):
    old = await db.save_template("welcome", text_body="Old")
    async with db.connect() as saving, db.connect() as inserting, inserting.transaction(isolation=isolation):
        first = await enqueue(inserting, template="welcome")
        async with saving.transaction():
            await save_template(saving, "welcome", text_body="New")
            second = await db.enqueue(template="welcome")
        await enqueue(inserting, template="welcome")

    assert [(await db.message(id))["template_version"] for id in (first, second)] == [old, old]


async def test_a_rolled_back_save_leaves_nothing(db):
    async with db.connect() as connection:
        with pytest.raises(asyncpg.DivisionByZeroError):
            async with connection.transaction():
                await save_template(connection, "welcome", text_body="Hi")
                await enqueue(connection, template="welcome")
                await connection.execute("SELECT 1 / 0")

    assert (await db.fetch("SELECT FROM mailer.templates"), await db.counts()) == ([], {})
