"""Each application has its own templates."""

import pytest
from asyncpg import InsufficientPrivilegeError as Denied
from asyncpg import InvalidParameterValueError as Refused

from tests.web.conftest import opened, signed_in


async def test_an_application_reaches_only_its_own_queues_templates(db, shop, granted):
    bank = await granted("--queue", "bank")
    await bank.save_template("welcome", text_body="Secret {{iban}}")
    await db.save_template("welcome", text_body="The owner's")

    assert await shop.fetch("SELECT FROM mailer.templates") == []
    assert not await shop.fetchval("SELECT mailer.drop_template('welcome')")
    with pytest.raises(Refused, match='no template "welcome"'):
        await shop.enqueue(template="welcome")
    for name in ("welcome", "unknown"):
        with pytest.raises(Denied, match="not granted the queue"):
            await shop.enqueue(template=name, queue="bank")
        with pytest.raises(Denied, match="not granted the queue"):
            await shop.save_template(name, text_body="Mine", queue="bank")
        with pytest.raises(Denied, match="not granted the queue"):
            await shop.execute("SELECT mailer.drop_template($1, 'bank')", name)
    await shop.save_template("welcome", text_body="Mine")

    current = "SELECT array_agg(text_body) FROM mailer.templates WHERE is_current"
    assert [await role.fetchval(current) for role in (shop, bank)] == [["Mine"], ["Secret {{iban}}"]]


async def test_each_role_does_its_part_for_templated_mail(db, granted, relay, workers):
    shop = await granted("--queue", "shop", "--queue", "news", "--from", "shop.example")
    worker, operator, support = [await granted(job) for job in ("--worker", "--operator", "--support")]
    await shop.save_template("welcome", subject="For {{name}}", text_body="Your code is {{code}}")
    id = await shop.enqueue(template="welcome", queue="news", vars={"name": "Ann", "code": "X17"})

    await workers.drain(relay, database_url=worker.url)

    assert relay.kept[0].data.endswith(b"Your code is X17\r\n")
    async with signed_in(operator) as client:
        assert "Your code is X17" in await opened(client, id)
    assert (await support.message(id))["subject"] == "For Ann"
    assert "X17" not in str(await support.message(id))
    for role in (support, worker):
        for content in ("templates", "template_version", "enqueued"):
            with pytest.raises(Denied):
                await role.fetch(f"SELECT FROM mailer.{content}")


async def test_an_applications_own_definer_function_can_use_a_template(db, shop, role):
    visitor = await role()
    await db.save_template("welcome", text_body="Hi")
    await db.execute(f"""
        CREATE FUNCTION mailer.sign_up() RETURNS bigint LANGUAGE sql SECURITY DEFINER
        AS $$ SELECT mailer.enqueue('hi@shop.example', '{{ann@example.com}}', template => 'welcome') $$;
        GRANT USAGE ON SCHEMA mailer TO {visitor.sql}""")

    assert await db.status(await visitor.fetchval("SELECT mailer.sign_up()")) == "queued"
