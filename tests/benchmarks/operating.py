"""What operating costs with much mail, against little."""

import asyncio
import contextlib
import secrets
import statistics
import time
from datetime import UTC, datetime, timedelta
from functools import partial
from urllib.parse import quote
from uuid import UUID

import aiohttp
import asyncpg
import click

from mailer.demo.postgres import Postgres, free_port
from mailer.demo.process import Command, forget_settings
from mailer.parsing.searches import parse_search
from mailer.store import actions, mailings, overview, paging, search
from mailer.store.database import Database
from mailer.store.filters import DELIVERIES, Filter
from mailer.store.migrations import migrate
from mailer.store.selection import select
from mailer.web.search import MOST_COUNTED
from tests.benchmarks.seeding import seed
from tests.benchmarks.sink import running_sink
from tests.support.waiting import eventually

NOW = datetime.now(UTC)
OLD, RECENT = NOW - timedelta(days=25), NOW - timedelta(days=2)
FILTERS = [
    {},
    *({"status": status} for status in ("sent", "failed", "parked", "queued", "sending", "expired")),
    *({"status": status} for status in DELIVERIES),
    *({"status": status, "queue": "retired"} for status in DELIVERIES),
    {"status": "bounced", "recipient": "often@example.com"},
    *({"queue": queue} for queue in ("default", "retired", "none")),
    *({"tag": tag} for tag in ("welcome", "campaign-0", "trial", "none")),
    *({"recipient": f"{name}@example.com"} for name in ("often", "user7", "none")),
    *({"reply": reply} for reply in ("mailbox", "none")),
    *({"cause": cause} for cause in ("spam", "none")),
    *({bound: when} for bound in ("since", "until") for when in (OLD, RECENT)),
    *(
        {"status": status, "queue": q}
        for status in ("sent", "failed", "queued")
        for q in ("billing", "retired")
    ),
    *({"status": status, "tag": "campaign-0"} for status in ("sent", "failed", "queued")),
    *({"status": status, "until": OLD} for status in ("sent", "failed", "queued")),
    *({"status": status, "since": RECENT} for status in ("sent", "failed")),
    *({"status": "failed", "reply": reply} for reply in ("mailbox", "none")),
    {"status": "failed", "cause": "spam", "queue": "billing"},
    {"status": "failed", "recipient": "often@example.com"},
    {"status": "sent", "reply": "none"},
    {"queue": "billing", "tag": "invoice"},
    {"queue": "billing", "tag": "welcome"},
    {"queue": "billing", "until": OLD},
    {"tag": "welcome", "until": OLD},
    {"tag": "campaign-0", "since": RECENT},
]
EXACT = [
    "user7@example.com",
    "often@example.com",
    "#555",
    "order-555",
    "<555@shop.example>",
    str(UUID(int=555)),
]
SEARCHES = [
    *({"search": text} for text in EXACT),
    *({"search": text} for text in ("often", "@example.com", "user7@", "555 order", "BESTÄTIGUNG", "none")),
    *({"search": "often@example.com", "status": status} for status in ("failed", "bounced")),
    *({"search": "none"} | more for more in ({"status": "failed"}, {"queue": "billing"}, {"until": OLD})),
]
PAGES = [
    *(
        "/",
        "/?span=week",
        "/failures",
        "/messages/555",
    ),
    *("/bulk?action=retry&status=failed", "/bulk?action=cancel&status=queued"),
]
ROW = "{:<66}{:>9}{:>9}{:>7}"


async def seeded(postgres, name, **amounts):
    async with contextlib.AsyncExitStack() as stack:
        admin = await asyncpg.connect(postgres.url())
        stack.callback(admin.terminate)
        await admin.execute(f"CREATE DATABASE {name}")
        await migrate(postgres.url(name))
        connection = await asyncpg.connect(postgres.url(name))
        stack.callback(connection.terminate)
        await seed(connection, **amounts)
        await connection.execute("VACUUM ANALYZE")
    return postgres.url(name)


def terms(wanted):
    return [
        f"{name}={value.date() if name in ('since', 'until') else value}" for name, value in wanted.items()
    ]


def options(wanted):
    return [f"--{term}" for term in terms(wanted)]


def listing(database, wanted):
    text = parse_search(wanted["search"]) if "search" in wanted else None
    filters = Filter(**{name: value for name, value in wanted.items() if name != "search"})
    return paging.page_of(database, filters, text, limit=50)


@contextlib.asynccontextmanager
async def queries(url):
    """The query behind a listing, without a command's start-up or a page's rendering to hide it."""
    with contextlib.closing(Database(url)) as database:
        yield {
            " ".join(["query", *options(wanted)]): partial(listing, database, wanted)
            for wanted in FILTERS + SEARCHES
        }


@contextlib.asynccontextmanager
async def commands(url):
    async def run(arguments):
        async with Command(arguments, {"MAILER_DATABASE_URL": url}) as command:
            await command.finish()

    lines = [["status"], ["show", "555"], *(["list", *options(wanted)] for wanted in FILTERS + SEARCHES)]
    yield {" ".join(line): partial(run, line) for line in lines}


@contextlib.asynccontextmanager
async def pages(url):
    """Also keeps a paused worker running, which renews the large counts."""
    metrics, web, password = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}", secrets.token_hex(16)
    with contextlib.closing(Database(url)) as database:
        await overview.set_pause(database, "all", "", paused=True, reason=None, person=None)
    http = aiohttp.ClientSession(raise_for_status=True, cookie_jar=aiohttp.CookieJar(unsafe=True))
    async with running_sink(0, True) as sink, http:
        settings = {
            "MAILER_DATABASE_URL": url,
            "MAILER_SMTP_URL": sink.url,
            "MAILER_METRICS_LISTEN": metrics,
            "MAILER_WEB_PASSWORD": password,
            "MAILER_KEEP_CONTENT_SECONDS": str(90 * 86400),  # Nothing is left to prune.
        }

        async def get(address):
            async with http.get(f"http://{address}") as response:
                return await response.read()

        async def is_up(address):
            with contextlib.suppress(aiohttp.ClientConnectionError):
                return await get(address)

        async with Command(["run"], settings), Command(["web", "--listen", web], settings):
            await eventually(partial(is_up, f"{metrics}/metrics"))
            await eventually(partial(is_up, f"{web}/login"))
            async with http.post(f"http://{web}/login", data={"name": "Ann", "password": password}) as reply:
                assert reply.url.path == "/", "signing in failed"
            lists = (quote("&".join(terms(wanted)), safe="=&") for wanted in FILTERS + SEARCHES)
            paths = [*PAGES, *(f"/messages?{query}" for query in lists)]
            yield {"/metrics": partial(get, f"{metrics}/metrics")} | {
                path: partial(get, web + path) for path in paths
            }


async def compare(probes, urls, repeats):
    """Prints medians, after one call to warm up. The sizes take turns, to share the machine's noise."""
    async with probes(urls[0]) as small, probes(urls[1]) as large:
        for name in small:
            rounds = [[await timed(side[name]) for side in (small, large)] for _ in range(repeats + 1)]
            little, much = map(statistics.median, zip(*rounds[1:], strict=True))
            print(ROW.format(name, f"{little:.1f}", f"{much:.1f}", f"{much / little:.1f}"), flush=True)


async def timed(probe):
    began = time.perf_counter()
    await probe()
    return 1000 * (time.perf_counter() - began)


async def reading():
    with Postgres() as postgres:
        small = await seeded(postgres, "small", finished=1000, waiting=100)
        large = await seeded(postgres, "large", finished=1_000_000, waiting=100_000)
        print(ROW.format("", "small ms", "large ms", "ratio"))
        await compare(queries, (small, large), 7)
        await compare(pages, (small, large), 7)
        async with pages(small), pages(large):
            await compare(commands, (small, large), 3)


async def searching():
    """How far back one search reads, in mail that mailer composes and in finished messages."""
    for raw in (False, True):
        with Postgres() as postgres:
            url = await seeded(postgres, "mail", finished=1_000_000, waiting=0, raw=raw)
            print(ROW.format("raw" if raw else "composed", "ms", "read", ""))
            await reach(url, newest=1_000_000)


async def reach(url, newest):
    with contextlib.closing(Database(url)) as database:
        for wanted in (each for each in SEARCHES if len(each) == 1):
            times, read = [], []
            for _ in range(5):
                began = time.perf_counter()
                page = await listing(database, wanted)
                times.append(1000 * (time.perf_counter() - began))
                read.append(0 if page.exact_only else newest + 1 - (page.next_before or 1))
            print(
                ROW.format(*options(wanted), f"{statistics.median(times):.1f}", statistics.median(read), "")
            )


async def retrying():
    """One worker, with 8 connections to a relay 20 ms away, has a backlog to deliver throughout."""
    with Postgres() as postgres:
        url = await seeded(postgres, "dead", finished=100_000, waiting=30_000, fail_every=1)
        async with running_sink(0.020, True) as sink:
            settings = {"MAILER_DATABASE_URL": url, "MAILER_SMTP_URL": sink.url, "MAILER_CONNECTIONS": "8"}
            with contextlib.closing(Database(url)) as database:
                async with Command(["run"], settings):
                    await eventually(lambda: search.find(database, Filter(status="sent"), limit=1))
                    await watch(database, "undisturbed", asyncio.sleep(10))
                    await watch(database, "while retrying 100,000", retry_all(database))
                    await watch(database, "afterwards", asyncio.sleep(5))
            copies = (await sink.finish()).copies
            if any(count > 1 for address, count in copies.items() if address != "often@example.com"):
                raise SystemExit("a message was sent twice")


async def counting():
    """The list of mailings when no count is kept, and when one is, beside the rest of `mailer status`."""
    shapes = {
        "three tags with a long history": "tag",
        "one tag on all mail": "'password-reset'",
        "a tag for each message": "'order-' || id",
        "five mailings of 20,000": "CASE WHEN id > 1000000 THEN 'news-' || (id - 1) / 20000 END",
    }
    print(ROW.format("", "anew ms", "kept ms", ""))
    for name, tag in shapes.items():
        with Postgres() as postgres:
            url = await seeded(postgres, "mail", finished=1_000_000, waiting=100_000, tag=tag)
            with contextlib.closing(Database(url)) as database:
                newest = await database.value("SELECT tag FROM mailer.outbox WHERE id = 1099999")
                for label, probe in {
                    "overview": partial(overview.overview, database),
                    "mailings": partial(mailings.mailings, database),
                    f"--tag {newest}": partial(mailings.mailing, database, newest),
                    "a search by it": partial(mailings.mailing, database, newest, most=MOST_COUNTED),
                }.items():
                    rounds = []
                    for _ in range(4):
                        await database.fetch("SELECT mailer.forget_census()")
                        rounds.append([await timed(probe), await timed(probe)])
                    medians = (f"{statistics.median(times):.1f}" for times in zip(*rounds[1:], strict=True))
                    print(ROW.format(f"{name}: {label}", *medians, ""), flush=True)


async def rescheduling():
    with Postgres() as postgres:
        url = await seeded(postgres, "mail", finished=100_000, waiting=20_000, tag="'news'")

        async def move(send_at):
            arguments = ["reschedule", "--tag=news", f"--send-at={send_at}", "--reason=benchmark", "--yes"]
            async with Command(arguments, {"MAILER_DATABASE_URL": url}) as command:
                await command.finish()

        times = [await timed(partial(move, send_at)) for send_at in ("2h", "1h", "now")]
        print(f"rescheduling 20,000: {statistics.median(times) / 1000:.1f} s")


async def retry_all(database):
    found = await select(database, "retry", Filter(status="failed"))
    batches = actions.apply(
        database, "retry", found.ids, reason="benchmark", person=None, seen_at=found.seen_at, left=found.left
    )
    if (retried := sum([len(batch.changed) async for batch in batches])) != 100_000:
        raise SystemExit(f"only {retried} were retried")


async def watch(database, name, work):
    began = await database.value("SELECT now()")
    await work
    [(sent, gap, span)] = await database.fetch(
        """SELECT count(*) - 2, max(gap), now() - $1 FROM (
               SELECT at - lag(at) OVER (ORDER BY at) AS gap FROM (
                   SELECT finished_at FROM mailer.attempt WHERE finished_at > $1 AND outcome = 'sent'
                   UNION ALL VALUES ($1), (now())) times(at)) gaps""",
        began,
    )
    seconds = span.total_seconds()
    print(f"{name}: {seconds:.0f} s, {sent / seconds:.0f} sent/s, longest gap {gap.total_seconds():.2f} s")


PARTS = {part.__name__: part for part in (reading, searching, retrying, counting, rescheduling)}


@click.command()
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
def main(parts):
    """Time commands and pages at two sizes, the search box, delivery during a bulk retry, and mailings."""
    forget_settings()
    for name in parts or PARTS:
        asyncio.run(PARTS[name]())


if __name__ == "__main__":
    main()
