"""The tests' private Postfix, given an SMTP client whose one destination is the sink."""

import os
import shutil
import smtplib
import subprocess
import uuid
from concurrent.futures import ThreadPoolExecutor

from mailer.demo.postgres import HOST
from mailer.message import compose
from tests.benchmarks import content
from tests.benchmarks.peers.system import System
from tests.message.reading import row
from tests.support import postfix

DELIVERY_SERVICES = """\
smtp     unix       - - n -     {connections} smtp
scache   unix       - - n -     1 scache
bounce   unix       - - n -     0 bounce
defer    unix       - - n -     0 bounce
trace    unix       - - n -     0 bounce
flush    unix       n - n 1000? 0 flush
error    unix       - - n -     - error
retry    unix       - - n -     - error
"""
DELIVERY_QUEUES = ("bounce", "defer", "trace", "flush", "saved", "maildrop")
SHORT_TIMERS = {"queue_run_delay": "1s", "minimal_backoff_time": "1s", "maximal_backoff_time": "1s"}
LOADERS = 8


class RelayingPostfix(postfix.Postfix):
    def __init__(self, sink_port, connections, settings):
        self._connections = connections or "-"
        relay = {"relayhost": f"[{HOST}]:{sink_port}", "smtp_dns_support_level": "disabled"}
        tuning = {
            "smtp_connection_cache_destinations": "static:all",
            "initial_destination_concurrency": connections,
            "default_destination_concurrency_limit": connections,
        }
        super().__init__(relay | (tuning if connections else {}) | settings)

    def _configure(self):
        super()._configure()
        for queue in DELIVERY_QUEUES:
            (self._directory / "queue" / queue).mkdir(0o700)
            shutil.chown(self._directory / "queue" / queue, "postfix")
        shutil.chown(self._directory / "log", "postfix")  # postsuper writes there itself while it is stopped.
        services = self._directory / "config" / "master.cf"
        services.write_text(services.read_text() + DELIVERY_SERVICES.format(connections=self._connections))
        os.utime(services, (0, 0))

    def stop_and_release(self):
        """Released while it is stopped, the whole queue is there when it starts."""
        self._master.terminate()
        self._master.wait()
        release = [self._sbin / "postsuper", "-c", self._directory / "config", "-H", "ALL"]
        subprocess.run(release, check=True, stderr=subprocess.DEVNULL)

    def restart(self):
        self._start()
        return self._master

    def queued(self):
        queues = (self._directory / "queue" / queue for queue in ("hold", "deferred", "incoming", "active"))
        return sum(len(files) for queue in queues for _, _, files in os.walk(queue))


class Postfix(System):
    name = "Postfix"
    settings = (
        "The sink as `relayhost`; no DNS, no chroot; `maillog_file`. Given a number of connections: that as "
        "`initial_destination_concurrency` and as its limit, and the connection cache always on. "
        "Finished messages are put in its queue first, so only delivery is timed."
    )
    recovery_settings = "`queue_run_delay` and both backoff times 1 s."

    @classmethod
    def obstacle(cls):
        if not _postconf():
            return "it is not installed"
        if os.geteuid() != 0:
            return "it runs only as root"

    @classmethod
    def version(cls):
        return subprocess.check_output([_postconf(), "-dh", "mail_version"], text=True).strip()

    async def __aenter__(self):
        self.server = RelayingPostfix(
            self.sink.port, self.connections, SHORT_TIMERS if self.recovering else {}
        ).__enter__()
        return self

    async def __aexit__(self, *_):
        self.server.__exit__()

    async def load(self, messages):
        with ThreadPoolExecutor(LOADERS) as pool:
            list(pool.map(self._submit, (range(first, messages, LOADERS) for first in range(LOADERS))))
        self.server.stop_and_release()
        os.sync()  # Or the load is written out during the measurement.

    def _submit(self, numbers):
        with smtplib.SMTP(HOST, self.server.port, local_hostname="shop.example") as client:
            for number in numbers:
                mail = row(**dict(zip(content.COLUMNS, content.message(number), strict=True)))
                stuffed = b"".join(compose(mail, str(uuid.uuid4()), eight_bit=True, utf8=False).chunks)
                message = stuffed.replace(b"\r\n..", b"\r\n.")  # smtplib doubles the dots again.
                client.sendmail(mail.from_addr, content.recipient(number), message)

    def start(self):
        self.process = self.server.restart()

    async def unfinished(self):
        return self.server.queued()

    def log(self):
        return self.server.log()


def _postconf():
    return shutil.which("postconf") or shutil.which("postconf", path="/usr/sbin")
