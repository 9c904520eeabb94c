"""Who may see a mailing, and who may move it."""

import asyncpg
import pytest

from tests.support.ledger import addresses

MOVE = "SELECT mailer.reschedule($1, now() + interval '1 day', 'why')"


async def test_an_application_counts_and_moves_only_its_own(db, shop, mailer):
    own = await shop.enqueue_each(addresses(2), tag="news")
    theirs = await db.enqueue(tag="news", queue="secret")
    await db.enqueue(tag="secret", queue="secret")

    assert (await mailer("status", "--tag=news", "--json", database_url=shop.url)).json["total"] == 2
    assert (await mailer("status", "--tag=secret", database_url=shop.url)).exit_code == 1
    with pytest.raises(asyncpg.NoDataFoundError):
        await shop.execute(MOVE, theirs)
    move = ("reschedule", "--tag=news", "--send-at=2h", "--reason=why", "--yes", "--json")
    assert (await mailer(*move, database_url=shop.url)).json["ids"] == own
    assert (await db.message(theirs))["send_at"] is None


async def test_support_sees_mailings_and_an_operator_moves_them(db, shop, granted, mailer):
    id, _ = await db.enqueue_each(addresses(2), tag="news")
    support, operator, worker = [await granted(job) for job in ("--support", "--operator", "--worker")]

    for role in (support, operator):
        assert (await mailer("status", "--json", database_url=role.url)).json["mailings"][0]["waiting"] == 2
    assert "news" not in await worker.fetchval("SELECT mailer.overview()")
    for role in (support, worker):
        with pytest.raises(asyncpg.InsufficientPrivilegeError):
            await role.execute(MOVE, id)
    assert await operator.fetchval(MOVE, id) == 1


async def test_an_application_that_is_also_support_is_not_shown_the_tags_of_others(db, shop, granted, role):
    await db.enqueue_each(addresses(2), tag="secret", queue="secret")
    support = await granted("--support")
    both = await role(options=f"IN ROLE {support.sql}, {shop.sql}")
    assert await both.fetchval("SELECT mailer.mailings()") == "[]"
