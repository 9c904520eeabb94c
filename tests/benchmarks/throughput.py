"""Each system drains a full queue into the sink."""

import statistics
from dataclasses import dataclass

from tests.benchmarks.measuring import check_arrivals, cpu_seconds, postgres_cpu_seconds, print_table
from tests.benchmarks.peers import Mailer, PgQueuer, Postfix, PostOffice
from tests.benchmarks.sink import Tally, running_sink

DEFAULT_CONNECTIONS = 20  # The most that mailer or Postfix opens, if it is given no number.


@dataclass(frozen=True)
class Scenario:
    title: str
    delay: float
    pipelining: bool
    messages: dict
    """By system: six to ten seconds' worth on two cores."""

    def limit(self, connections):
        """Messages a second if only round trips took time: one each, or MAIL, RCPT, DATA and the dot."""
        round_trips = 1 if self.pipelining else 4
        return (connections or DEFAULT_CONNECTIONS) / (self.delay * round_trips) if self.delay else None


SCENARIOS = {
    "20ms-pipelining": Scenario(
        "20 ms away, PIPELINING", 0.020, True, {Mailer: 3500, Postfix: 1200, PostOffice: 600, PgQueuer: 600}
    ),
    "20ms-no-pipelining": Scenario(
        "20 ms away, no PIPELINING", 0.020, False, {Mailer: 600, Postfix: 480, PostOffice: 600, PgQueuer: 600}
    ),
    "loopback": Scenario(
        "Loopback", 0, True, {Mailer: 24000, Postfix: 12000, PostOffice: 5000, PgQueuer: 6000}
    ),
}


@dataclass(frozen=True)
class Result:
    tally: Tally
    worker_cpu: float | None
    """Seconds a message. None if the run was over before it could be sampled."""
    postgres_cpu: float | None

    @property
    def rate(self):
        return self.tally.kept / self.tally.seconds


async def measure(kind, scenario, postgres, connections, messages=None, queues=1, prepare=None, finish=None):
    messages = messages or scenario.messages[kind]
    async with (
        running_sink(scenario.delay, scenario.pipelining) as sink,
        kind(postgres, sink, connections) as system,
    ):
        if prepare:
            await prepare(system.database)
        await (system.load(messages, queues) if isinstance(system, Mailer) else system.load(messages))
        system.start()
        sampled = messages - await system.until_reached(1)  # Leaves out the cost of starting.
        before = _cpu(system)
        await system.until_reached(messages)
        spent = [
            (now - then) / sampled if sampled else None
            for then, now in zip(before, _cpu(system), strict=True)
        ]
        await system.until_finished()
        if finish:
            await finish()
        tally = await sink.finish()
        check_arrivals(system, tally, messages)
        if isinstance(system, Mailer) and (sent := await system.sent()) != messages:
            raise system.failure(f"has {sent} of {messages} messages as sent")
    return Result(tally, *spent)


def print_medians(title, runs):
    """`runs` has the results of each variant of one benchmark, by its name."""
    rows = [
        [
            name,
            f"{statistics.median(run.rate for run in results):,.0f}",
            ", ".join(f"{run.rate:,.0f}" for run in results),
            f"{statistics.median(run.postgres_cpu for run in results) * 1e6:.0f} µs",
        ]
        for name, results in runs.items()
    ]
    print_table([title, "Messages a second", "Each run", "PostgreSQL CPU"], rows)


def _cpu(system):
    if not isinstance(system, Mailer):
        return 0, 0
    return cpu_seconds(system.process.pid), postgres_cpu_seconds(system.postgres)


async def compare(kinds, names, postgres, connections, messages, queues):
    """Prints the tables, and returns the rates by scenario and system."""
    results = {
        name: {
            kind: await measure(kind, SCENARIOS[name], postgres, connections, messages, queues)
            for kind in kinds
        }
        for name in names
    }
    print("## Throughput\n")
    print("Messages a second, from the first MAIL to the last 250. Every message arrived once.")
    print("The limit is one round trip a message on each connection, or four without PIPELINING.\n")
    print_table(
        ["Relay", *(kind.name for kind in kinds), "Limit"],
        [_rates(SCENARIOS[name], by_kind, connections) for name, by_kind in results.items()],
    )
    if Mailer in kinds:
        print_table(
            ["mailer", "× Postfix", "× best peer", "Of the limit", "Worker CPU", "PostgreSQL CPU"],
            [_ours(SCENARIOS[name], by_kind, connections) for name, by_kind in results.items()],
        )
        print("CPU is per message.\n")
    print("The runs, as the sink saw them. A new connection costs any system three round trips:")
    print("TCP's handshake, the greeting and EHLO.\n")
    print_table(
        ["Relay", "System", "Messages", "Seconds", "× Postfix", "Connections opened", "Real delay", "Size"],
        [_run(SCENARIOS[name], by_kind, kind) for name, by_kind in results.items() for kind in by_kind],
        text_columns=2,
    )
    return {
        SCENARIOS[name].title: {kind.name: result.rate for kind, result in by_kind.items()}
        for name, by_kind in results.items()
    }


def _rates(scenario, results, connections):
    limit = scenario.limit(connections)
    rates = (f"{result.rate:,.0f}" for result in results.values())
    return [scenario.title, *rates, f"{limit:,.0f}" if limit else "CPU"]


def _ours(scenario, results, connections):
    ours, limit = results[Mailer], scenario.limit(connections)
    peers = [result for kind, result in results.items() if kind is not Mailer]
    return [
        scenario.title,
        _ratio(ours, results.get(Postfix)),
        _ratio(ours, max(peers, key=lambda peer: peer.rate, default=None)),
        f"{ours.rate / limit:.0%}" if limit else "-",
        *("-" if cpu is None else f"{cpu * 1e6:,.0f} µs" for cpu in (ours.worker_cpu, ours.postgres_cpu)),
    ]


def _run(scenario, results, kind):
    tally = results[kind].tally
    return [
        scenario.title,
        kind.name,
        f"{tally.kept:,}",
        f"{tally.seconds:.1f}",
        _ratio(results[kind], results.get(Postfix)),
        tally.connections,
        f"{1000 * tally.delay_sum / tally.flights:.2f} ms",
        f"{tally.size_sum / tally.kept / 1024:.1f} KB",
    ]


def _ratio(result, other):
    return f"{result.rate / other.rate:.2f}" if other else "-"
