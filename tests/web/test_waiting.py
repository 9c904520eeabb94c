"""Why a message waits, on its page and in `mailer show`."""

import html
from datetime import UTC, datetime, timedelta

import pytest
from msgspec.json import encode

from mailer.policy.routing import Routes
from mailer.store.overview import Holdup, Presence
from tests.cli.conftest import mailer  # noqa: F401
from tests.support.waiting import eventually
from tests.support.workers import SLOW_RETRIES
from tests.web.conftest import read


@pytest.fixture
def why(mailer):  # noqa: F811
    async def ask(id):
        return " ".join((await mailer("show", id, "--json")).json["waits_because"])

    return ask


async def until(why, id, words):
    async def says():
        return words in await why(id)

    await eventually(says)


def tomorrow():
    return datetime.now(UTC) + timedelta(days=1)


async def test_the_page_and_the_command_give_every_reason(db, client, mailer):  # noqa: F811
    id = await db.enqueue(send_at=tomorrow())
    await db.execute("SELECT mailer.set_pause('queue', 'default', true, '<u>Typo', 'Bob')")
    await db.execute("SELECT mailer.set_pause('queue', 'news', true, 'Unrelated', 'Bob')")

    page, shown = await read(client, f"/messages/{id}"), (await mailer("show", id)).stdout

    assert "<u>" not in page and '<a href="/">See pauses' in page
    for text in (html.unescape(page), shown):
        assert "Unrelated" not in text
        for words in ("Queue default was paused", "<u>Typo", "No worker is running", "is due in 24 h"):
            assert words in text
    await db.execute("SELECT mailer.cancel($1, 'Typo')", id)
    assert "Why it waits" not in await read(client, f"/messages/{id}") + (await mailer("show", id)).stdout


async def test_a_retry_quotes_the_reply(db, relay, workers, why):
    relay.on("rcpt", "450 4.2.0 Greylisted")
    id = await db.enqueue()
    workers.start(relay, **SLOW_RETRIES)
    await until(why, id, "Greylisted")
    assert (await why(id)).startswith("It will be tried again in")


async def test_a_paused_relay_counts_only_if_the_queue_has_no_other(db, workers, configure, why):
    id = await db.enqueue(send_at=tomorrow())
    await db.execute("SELECT mailer.set_pause('relay', 'main', true, NULL, 'Bob')")
    assert "may use a paused relay" in await why(id)

    workers.spawn("run", **configure())
    await eventually(lambda: why(id), "It is scheduled, and is due in 24 h.")
    await db.execute("SELECT mailer.set_pause('relay', 'backup', true, NULL, 'Bob')")
    await db.execute("SELECT mailer.set_pause('all', '', true, NULL, 'Bob')")
    for subject in ("Relay main", "Relay backup", "All sending"):
        assert f"{subject} was paused" in await why(id)
    await until(why, await db.enqueue(queue="unrouted"), "No running worker serves queue unrouted")


async def test_a_held_relay(db, relay, workers, why):
    relay.on("connect", "554 5.3.2 No service")
    id = await db.enqueue()
    workers.start(relay)
    await until(why, id, "Relay default has been held")
    assert "No service" in await why(id)


async def test_a_used_up_quota_covers_only_its_queue(db, relay, workers, why, tmp_path):
    (tmp_path / "mailer.toml").write_text('[queues.news]\nrate_limit = "1/d"\n')
    _, id = await db.enqueue_each(["a@example.com", "b@example.com"], queue="news")
    other = await db.enqueue(send_at=tomorrow())
    workers.start(relay, config=tmp_path / "mailer.toml")
    await until(why, id, "the rate limit of queue news is used up")
    assert "rate limit" not in await why(other)


async def test_a_hold_covers_only_its_sender_and_domain(db, why):
    id = await db.enqueue(from_addr="Shop <Hi@Shop.example>", to_addrs=["ann@Bücher.example"])
    for sender, domain, state, covers in [
        ("hi@shop.example", None, "held", True),
        (None, "xn--bcher-kva.example", "slowed", True),
        ("other@shop.example", None, "held", False),
        ("hi@shop.example", "example.com", "held", False),
        ("hi@shop.example", None, "refused", False),
    ]:
        hold = Holdup("ses", sender, "blocked", "550 No", datetime.now(UTC), domain=domain, state=state)
        presence = Presence("test", 1, "0", ["ses"], [hold], Routes({}, ["ses"]))
        await db.execute("DELETE FROM mailer.worker")
        await db.execute(
            "SELECT FROM mailer.check_in(gen_random_uuid(), NULL, $1)", encode(presence).decode()
        )
        reasons = await why(id)
        assert ("550 No" in reasons) if covers else (reasons == "It is due, and waits for its turn."), hold


async def test_mail_that_will_expire_first_says_so(db, why):
    id = await db.enqueue(expires_at=tomorrow())
    assert "expire" not in await why(id)
    await db.execute("UPDATE mailer.pending SET due_at = now() + '2 days'")
    assert "will expire instead" in await why(id)


async def test_a_roll_call_holds_only_older_mail(db, why):
    older = await db.enqueue()
    await db.execute("SELECT mailer.open_roll_call($1)", older)
    await db.execute("UPDATE mailer.roll_call SET has_loss = true")
    assert "restored" in await why(older)
    assert "restored" not in await why(await db.enqueue())


async def test_a_restore(db, why):
    id = await db.enqueue()
    assert "restored" not in await why(id)
    await db.execute("""UPDATE mailer.identity SET run = 0, facts = facts || '{"timeline": "0"}'""")
    assert "The database was restored" in await why(id)
