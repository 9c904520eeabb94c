"""A confined role hears of, and forgets in, only its own queues."""

import asyncpg
import pytest


async def cancel_one(role, **columns):
    await role.execute("SELECT mailer.cancel($1, 'why')", await role.enqueue(**columns))


async def queues_heard(role, reader="app"):
    return [row["queue"] for row in await role.fetch("SELECT * FROM mailer.take_outcomes($1)", reader)]


async def test_two_applications_may_use_one_name_and_each_hears_only_of_its_own(db, shop, granted):
    bank, support = await granted("--queue", "bank"), await granted("--operator")
    for role in (shop, bank, support):
        await role.execute("SELECT mailer.subscribe('app')")
    await cancel_one(shop)
    await cancel_one(bank)
    with pytest.raises(asyncpg.InsufficientPrivilegeError, match="not granted the queue bank"):
        await shop.execute("SELECT mailer.subscribe('spy', queue => 'bank')")
    with pytest.raises(asyncpg.NoDataFoundError):
        await queues_heard(shop, f"{bank.name}/app")
    await shop.execute("SELECT mailer.unsubscribe($1)", f"{bank.name}/app")

    assert [await queues_heard(role) for role in (shop, bank, support)] == [
        ["shop"],
        ["bank"],
        ["shop", "bank"],
    ]
    await support.execute("SELECT mailer.unsubscribe($1)", f"{bank.name}/app")
    with pytest.raises(asyncpg.NoDataFoundError):
        await queues_heard(bank)


async def test_a_reader_follows_its_roles_grants(db, shop, mailer):
    await shop.execute("SELECT mailer.subscribe('app')")
    await cancel_one(shop)
    await mailer("grant", shop.name, "--queue", "news")
    await cancel_one(shop, queue="news")
    await mailer("grant", shop.name, "--queue", "shop", "--revoke")
    await cancel_one(db, queue="shop")
    assert await queues_heard(shop) == ["news"]


async def test_a_reader_follows_its_roles_memberships_and_outlives_the_role(db, empty_db, shop, granted):
    news = await granted("--queue", "news")
    await shop.execute("SELECT mailer.subscribe('app')")
    await empty_db.execute(f"GRANT {news.sql} TO {shop.sql}")
    await cancel_one(news)
    assert await queues_heard(shop) == ["news"]
    await empty_db.execute(f"DROP OWNED BY {shop.sql}; DROP ROLE {shop.sql}")
    await cancel_one(db, queue="shop")
    assert await db.fetch("TABLE mailer.feed") == []


async def test_logins_that_share_a_role_share_its_readers(shop, role):
    blue, green = [await role(options=f"IN ROLE {shop.sql}") for _ in range(2)]
    await blue.execute("SELECT mailer.subscribe('app')")
    await cancel_one(blue)
    assert await queues_heard(green) == ["shop"]


async def test_forget_leaves_other_queues_alone(db, shop, granted):
    bank = await granted("--queue", "bank")
    own, theirs = await shop.enqueue(), await bank.enqueue()
    await db.execute(
        """INSERT INTO mailer.suppressions (address, queue)
           SELECT 'ann@example.com', unnest('{shop, bank, ""}'::text[])"""
    )
    assert await shop.fetchval("SELECT mailer.forget('ann@example.com')") == 1
    assert await db.recipient_statuses(own) == {"(forgotten)": "cancelled"}
    assert await db.recipient_statuses(theirs) == {"ann@example.com": "queued"}
    kept = "SELECT array_agg(queue ORDER BY queue) FROM mailer.suppressions WHERE address = 'ann@example.com'"
    assert await db.fetchval(kept) == ["", "bank"]


async def test_a_key_that_held_the_address_still_finds_its_message(shop):
    enqueue = """SELECT mailer.enqueue('hi@shop.example', '{ann@example.com}', 'Hi', 'Hi',
        idempotency_key => 'welcome:ann@example.com')"""
    id = await shop.fetchval(enqueue)
    await shop.execute("SELECT mailer.forget('ann@example.com')")
    assert await shop.fetchval(enqueue) == id
