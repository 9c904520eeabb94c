"""MAILER_ONLY_TO and MAILER_REDIRECT_TO."""

import json

import pytest

from tests.support.waiting import eventually

ONLY_TO = " QA@shop.example,\t@Bücher.example ,\n"
ALLOWED = ["qa@shop.example", "dev@xn--bcher-kva.example"]
OTHERS = [
    "ann@example.com",
    "ceo@shop.example",
    "a@sub.xn--bcher-kva.example",
    '"qa@shop.example"@example.com',
]
RAW = b"From: hi@shop.example\r\nTo: qa@shop.example\r\n\r\nHello"


async def test_nobody_else_is_mailed(db, any_relay, workers):
    mixed = await db.enqueue(to_addrs=ALLOWED, cc_addrs=OTHERS[:2], bcc_addrs=OTHERS[2:])
    raw = await db.enqueue(raw=RAW)
    await workers.drain(any_relay, only_to=ONLY_TO)

    assert [mail.offered for mail in any_relay.begun] == [ALLOWED]
    assert await db.recipient_statuses(mixed) == dict.fromkeys(ALLOWED, "sent") | dict.fromkeys(
        OTHERS, "cancelled"
    )
    assert [(await db.message(raw))[column] for column in ("status", "cause")] == [
        "cancelled",
        "not in MAILER_ONLY_TO",
    ]
    assert await db.outcomes(raw) == ["cancelled"]


async def test_mail_that_was_cancelled_by_mistake_can_be_retried(db, relay, workers):
    await db.enqueue()
    await workers.drain(relay, only_to=ONLY_TO)
    await workers.command("retry", "--cause", "not in MAILER_ONLY_TO", "--reason", "a mistake", "--yes")
    await workers.drain(relay)
    assert relay.copies == {"ann@example.com": 1}


@pytest.mark.parametrize(("only_to", "direct"), [(ONLY_TO, ALLOWED), (None, [])])
async def test_the_others_share_one_redirected_copy(db, any_relay, workers, only_to, direct):
    any_relay.on("rcpt", "451 4.2.0 Later", to="trap@shop.example", times=1)
    id = await db.enqueue(to_addrs=ALLOWED, cc_addrs=OTHERS[:2], bcc_addrs=OTHERS[2:])
    workers.start(any_relay, only_to=only_to, redirect_to="Trap <trap@shop.example>")
    await db.wait_for(id, "sent")

    assert any_relay.copies == dict.fromkeys([*direct, "trap@shop.example"], 1)
    assert any_relay.kept[-1].message["Cc"] == ", ".join(OTHERS[:2])
    replies = {address: row["reply"] for address, row in (await db.recipients(id)).items()}
    assert {a for a in replies if not replies[a].endswith("(redirected to trap@shop.example)")} == set(direct)


async def test_check_and_status_show_it(db, relay, workers):
    guard = {"only_to": "@shop.example", "redirect_to": "trap@shop.example"}
    words = "mail goes only to @shop.example, and the rest goes to trap@shop.example"
    checked = json.loads((await workers.command("check", "--json", smtp_url=relay.url, **guard)).stdout)
    assert [finding["detail"] for finding in checked["checks"] if finding["subject"] == "guard"] == [words]
    workers.start(relay, **guard)
    workers.start(relay)
    await eventually(lambda: db.fetchval("SELECT count(*) FROM mailer.live_workers"), 2)
    assert f"On 1 of 2 workers, {words}." in " ".join((await workers.command("status")).stdout.split())


@pytest.mark.parametrize(
    "setting",
    [
        {"only_to": ","},
        {"only_to": "shop.example"},
        {"only_to": "*@shop.example"},
        {"redirect_to": "a@b.c, d@e.f"},
    ],
)
async def test_a_guard_that_cannot_be_read_stops_the_worker(db, relay, workers, setting):
    await db.enqueue()
    worker = await workers.drain(relay, exit_code=2, **setting)
    assert f"MAILER_{next(iter(setting)).upper()}" in worker.stderr
    assert relay.begun == []
