"""Mailings on the page: their progress, and moving them."""

from datetime import UTC, datetime, timedelta

from playwright.async_api import expect

from tests.support.ledger import addresses, once_each
from tests.web.conftest import hidden_fields, read

TOMORROW = datetime.now(UTC).replace(microsecond=0) + timedelta(days=1)
TAG = '<b>news</b> & "more"'


async def test_a_scheduled_mailing_is_found_and_sent_now(db, relay, workers, page):
    await db.enqueue_each(addresses(3), tag=TAG, send_at=TOMORROW)
    await db.enqueue(send_at=TOMORROW)
    await page.reload()
    mailings = page.locator(".mailings")
    await expect(mailings).to_contain_text(TAG)
    await expect(mailings).to_contain_text(f"next at {TOMORROW:%Y-%m-%d %H:%M:%S} UTC")

    await mailings.get_by_role("link", name="3").click()
    await page.get_by_role("button", name="Reschedule…").click()
    await page.get_by_label("New time").fill("now")
    await page.get_by_role("button", name="Count the messages").click()
    await expect(page.locator("main")).to_contain_text("It will be rescheduled to go now.")
    await page.get_by_label("Reason").fill("It is ready")
    await page.get_by_role("button", name="Apply to 3 messages").click()
    await expect(page.locator("h1")).to_have_text("Rescheduled: 3 of 3 messages")
    await workers.drain(relay)

    assert relay.copies == once_each(addresses(3))
    await page.get_by_role("link", name="See what is left").click()
    await expect(mailings).to_contain_text("finished")


async def test_one_message_is_moved_only_to_a_time_that_fits(db, client):
    id = await db.enqueue(expires_at=TOMORROW + timedelta(hours=1))
    form = hidden_fields(await read(client, f"/messages/{id}")) | {"action": "reschedule", "reason": "why"}

    async def post(send_at):
        response = await client.post(f"/messages/{id}", data=form | {"send_at": send_at})
        return response.status, await response.text()

    for bad in ("", "soon", "9999-06-01"):
        assert (await post(bad))[0] == 400
    assert "Nothing was changed, because it would expire first" in (await post("2d"))[1]
    assert (await db.message(id))["send_at"] is None
    _, page = await post(f"{TOMORROW:%Y-%m-%d %H:%M:%S}")
    assert f"Rescheduled to {TOMORROW:%Y-%m-%d %H:%M:%S} UTC." in page
    assert "Rescheduled by Ann as" in page
    assert (await db.message(id))["next_attempt_at"] == TOMORROW


async def test_the_question_says_what_would_expire(db, client):
    await db.enqueue(expires_at=TOMORROW)
    await db.enqueue()
    page = await read(client, "/bulk", action="reschedule", status="queued", send_at="2d")
    assert "Apply to 1 message" in page
    assert "1 message left alone, because it would expire first" in page
