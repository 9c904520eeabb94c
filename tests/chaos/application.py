"""Enqueues the mail: half before the workers start, and the rest while they run."""

import asyncio
import contextlib
import json

_BATCH = 500
_TOP_UP = 60
TROUBLED_SENDER = "tenant@shop.example"
LOST_DOMAIN = "@lost.example"
TROUBLED_DOMAIN = "@troubled.example"

_INSERT = """
INSERT INTO mailer.outbox (
    from_addr, to_addrs, text_body, template, vars, idempotency_key, if_unsure, expires_at)
SELECT sender, addresses, CASE WHEN template IS NULL THEN 'Thank you!' END, template,
    CASE WHEN template IS NOT NULL THEN jsonb_build_object('number', number) END, number, if_unsure,
    now() + lifetime * interval '1 second'
FROM jsonb_to_recordset($1)
    m(number text, sender text, addresses text[], template text, if_unsure text, lifetime float8)
ON CONFLICT DO NOTHING
"""
_SAVE = "SELECT mailer.save_template('order', 'Order {{number}}', 'Thank you for order {{number}}!')"


def asks_for_resend(address):
    return address.endswith("@resend.example")


class Application:
    def __init__(self, database, relay, random, messages):
        self._database = database
        self._relay = relay
        self._random = random
        self._messages = messages
        self.count = 0
        self.enqueued = {}
        self._turn = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def resting(self, *, ahead_by):
        """It leaves at least this much mail waiting."""
        await self._enqueue(ahead_by - await self._database.backlog(up_to=ahead_by, set_aside=False))
        async with self._turn:
            yield

    async def enqueue_to_be_lost(self):
        """Urgent mail that a failover takes back after it was sent. Other mail gets its ids."""
        await self._database.fetch(
            """INSERT INTO mailer.outbox (from_addr, to_addrs, text_body, priority)
               SELECT 'hi@shop.example', ARRAY[n || $1], 'Hi', 1 FROM generate_series(1, 20) n""",
            LOST_DOMAIN,
        )

    async def keep_ahead(self):
        while (room := min(self._messages // 2 + self._relay.dots, self._messages) - self.count) > 0:
            if room < min(_BATCH // 5, self._messages - self.count):
                break
            await self._enqueue(min(room, _BATCH))

    async def run(self, faults):
        """Goes past its number while a fault still waits for mail to happen to, as on a fast machine."""
        while self.count < self._messages or not faults.done():
            if self.count < self._messages:
                await self.keep_ahead()
            elif (
                self._relay.wants_mail
                and await self._database.backlog(up_to=_TOP_UP, set_aside=False) < _TOP_UP
            ):
                await self._enqueue(_TOP_UP)
                await asyncio.sleep(0.1)  # The fault may wait for a worker that is away.
            await asyncio.sleep(0.03)

    async def _enqueue(self, count):
        async with self._turn:
            rows = [self._message(number) for number in range(self.count, self.count + count)]
            await self._database.fetch(_SAVE)  # So that workers load and prune versions amid the faults.
            await self._database.fetch(_INSERT, json.dumps(rows))
            self.count += count

    def _message(self, number):
        if_unsure = "resend" if self._random.random() < 0.1 else "park"
        recipients = self._random.randint(2, 4) if self._random.random() < 0.1 else 1
        addresses = [f"m{number}.{n}@{if_unsure}.example" for n in range(recipients)]
        # One message in thirty is in each of the scopes that get into trouble.
        sender = TROUBLED_SENDER if number % 30 == 7 else "Shop <hi@shop.example>"
        if number % 30 == 22:
            addresses[-1] = f"m{number}{TROUBLED_DOMAIN}"
        # Some expire at once, and others at about the time that they are sent.
        lifetime = None if number % 100 else (number // 100 % 8) ** 2 / 4
        self.enqueued |= dict.fromkeys(addresses, (if_unsure, lifetime is not None))
        return {
            "number": number,
            "sender": sender,
            "addresses": addresses,
            "template": "order" if number % 7 < 2 else None,
            "if_unsure": if_unsure,
            "lifetime": lifetime,
        }
