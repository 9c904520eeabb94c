import asyncio
import os
import platform
import runpy
import subprocess
import sys
from pathlib import Path

import click

from mailer.demo.postgres import Postgres
from mailer.demo.process import forget_settings
from tests.benchmarks import duplicates, latency, templates, throughput
from tests.benchmarks.chart import bar_chart
from tests.benchmarks.measuring import print_table
from tests.benchmarks.peers import SYSTEMS, Mailer, Postfix

PARTS = ("throughput", "latency", "duplicates", "templates")
OTHERS = (
    "clients",
    "composing",
    "feed",
    "forgetting",
    "intake",
    "large",
    "limits",
    "operating",
    "restores",
    "roles",
    "scale",
    "suppressions",
    "trouble",
    "upgrade",
    "urgent",
)


@click.command(
    epilog=f"A benchmark of mailer alone comes first, before its own arguments: {', '.join(OTHERS)}."
)
@click.argument("names", nargs=-1, type=click.Choice([*PARTS, *throughput.SCENARIOS]))
@click.option(
    "--system",
    "systems",
    multiple=True,
    type=click.Choice([kind.name for kind in SYSTEMS], case_sensitive=False),
    help="Only this one. May be repeated.",
)
@click.option("--messages", type=click.IntRange(2), help="Instead of each run's own number.")
@click.option("--connections", type=click.IntRange(1), default=8, show_default=True)
@click.option("--defaults", is_flag=True, help="Only mailer and Postfix, each choosing its own connections.")
@click.option("--queues", type=click.IntRange(1), default=1, help="To spread mailer's throughput runs over.")
@click.option(
    "--chart", type=click.Path(dir_okay=False, path_type=Path), help="Write throughput here, as SVG."
)
def main(names, systems, messages, connections, defaults, queues, chart):
    """Compare mailer with its peers, in all parts or those named, and print Markdown."""
    names = names or PARTS
    scenarios = [name for name in throughput.SCENARIOS if name in names or "throughput" in names]
    if chart and not scenarios:
        raise click.UsageError("--chart needs a throughput run")
    if chart and not chart.parent.is_dir():
        raise click.UsageError(f"--chart: there is no directory {chart.parent}")
    wanted = [kind for kind in SYSTEMS if not systems or kind.name in systems]
    if defaults:
        connections, wanted = None, [kind for kind in wanted if kind in (Mailer, Postfix)]
    kinds = [kind for kind in wanted if not kind.obstacle()]
    with Postgres() as postgres:
        describe(wanted, postgres, connections, queues)
        if not kinds:
            raise click.ClickException("none of these systems can run here")
        if scenarios:
            rates = asyncio.run(throughput.compare(kinds, scenarios, postgres, connections, messages, queues))
            if chart:
                chart.write_text(
                    bar_chart(
                        rates, Mailer.name, f"Messages a second, {connections or 'default'} connections"
                    )
                )
        if "latency" in names:
            asyncio.run(latency.compare(kinds, postgres, connections, messages))
        if "templates" in names and Mailer in kinds:
            asyncio.run(templates.compare(postgres, connections, messages))
        if "duplicates" in names and not asyncio.run(
            duplicates.compare(kinds, postgres, connections, messages)
        ):
            raise click.ClickException("mailer lost a message or sent one twice")


def describe(kinds, postgres, connections, queues):
    server = subprocess.check_output([postgres.bin / "postgres", "--version"], text=True).split()[2]
    print("## Set-up\n")
    print(f"{os.cpu_count()} cores, load {os.getloadavg()[0]:.1f}; Python {platform.python_version()};")
    print(f"PostgreSQL {server} with its defaults (fsync on).")
    print(f"Connections: {connections or 'each system chooses'}. Queues: {queues}.")
    print("Each message has 2 KB of text and 10 KB of HTML. Each system logs as by default, to a file.\n")
    rows = [
        [kind.name, "-", f"Skipped: {why}."]
        if (why := kind.obstacle())
        else [kind.name, kind.version(), kind.settings]
        for kind in kinds
    ]
    print_table(["System", "Version", "Settings"], rows, text_columns=3)


if __name__ == "__main__":
    forget_settings()
    if sys.argv[1:] and sys.argv[1] in OTHERS:
        runpy.run_module(f"tests.benchmarks.{sys.argv.pop(1)}", run_name="__main__", alter_sys=True)
    else:
        main()
