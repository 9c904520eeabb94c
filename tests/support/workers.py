"""The `mailer` command as a real process, with a clean environment and quick timings.

Settings are keywords: `connections=1` sets MAILER_CONNECTIONS, `sentry_dsn=...` sets SENTRY_DSN, None unsets.
`pythonpath=DIRECTORY` runs the copy of mailer that is there.
"""

import json
import os
import signal
import subprocess
import sys

from tests.support.waiting import PATIENCE_SECONDS, eventually

QUICK = {"retry_min_seconds": 0.05, "retry_max_seconds": 0.05}
SLOW_RETRIES = {"retry_min_seconds": 600, "retry_max_seconds": 600}  # No second try within a test.


def environment(settings):
    return {"PATH": os.environ["PATH"]} | {
        (name if name.startswith(("sentry_", "pythonpath")) else f"mailer_{name}").upper(): str(value)
        for name, value in settings.items()
        if value is not None
    }


class Process:
    def __init__(self, arguments, settings, directory):
        directory.mkdir()
        self._stdout, self._stderr = directory / "stdout", directory / "stderr"
        with self._stdout.open("w") as stdout, self._stderr.open("w") as stderr:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "mailer", *map(str, arguments)],
                env=environment(settings),
                cwd=directory,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
            )
        self.pid = self._process.pid

    @property
    def stdout(self):
        return self._stdout.read_text()

    @property
    def stderr(self):
        return self._stderr.read_text()

    @property
    def logs(self):
        """The log's finished lines, each of which must be JSON."""
        return [json.loads(line) for line in self.stderr.split("\n")[:-1]]

    @property
    def exit_code(self):
        """None while it runs."""
        return self._process.poll()

    def signal(self, number):
        self._process.send_signal(number)

    async def wait(self, timeout=PATIENCE_SECONDS):
        __tracebackhide__ = True
        await eventually(lambda: self.exit_code is not None, timeout=timeout)
        return self.exit_code

    async def stop(self):
        self.signal(signal.SIGTERM)
        return await self.wait()

    def kill(self):
        self._process.kill()
        self._process.wait()


class Workers:
    def __init__(self, database_url, directory):
        self._defaults = QUICK | {"database_url": database_url}
        self._directory = directory
        self._processes = []

    def spawn(self, *arguments, **settings):
        """Start `mailer ARGUMENTS`."""
        directory = self._directory / f"process-{len(self._processes)}"
        self._processes.append(Process(arguments, self._defaults | settings, directory))
        return self._processes[-1]

    async def command(self, *arguments, **settings):
        """Run `mailer ARGUMENTS` to its end."""
        process = self.spawn(*arguments, **settings)
        await process.wait()
        return process

    def start(self, relay, **settings):
        """Start `mailer run`."""
        return self.spawn("run", **{"smtp_url": relay.url} | settings)

    async def drain(self, relay, *, exit_code=0, timeout=PATIENCE_SECONDS, **settings):
        """Run `mailer run --drain` to its end, and check its exit code."""
        process = self.spawn("run", "--drain", **{"smtp_url": relay.url} | settings)
        assert await process.wait(timeout) == exit_code, f"the worker's exit code is {process.exit_code}"
        return process

    def close(self):
        """Kill what still runs, and print the end of each log, which pytest shows if the test failed."""
        for process in self._processes:
            print(f"--- process {process.pid}, exit code {process.exit_code}")
            process.kill()
            print(*process.stderr.splitlines()[-40:], sep="\n")
