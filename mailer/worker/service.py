"""A worker's life: putting it together, running it, and shutting it down."""

import asyncio
import contextlib
import signal
from time import monotonic
from typing import Any

import structlog

from mailer.config import Settings
from mailer.config.values import host_and_port
from mailer.errors import BadSetting, MailerError
from mailer.store import schema
from mailer.store.database import CONNECT_TIMEOUT, Database, DatabaseError
from mailer.telemetry.alerts import Alerts
from mailer.telemetry.sentry import Sentry
from mailer.worker.courier import Courier
from mailer.worker.dispatcher import Dispatcher
from mailer.worker.herald import Herald
from mailer.worker.ledger import Ledger
from mailer.worker.outage import Outage
from mailer.worker.reports import Reports
from mailer.worker.shared import Memory, Shared
from mailer.worker.starting import wait_for_schema
from mailer.worker.stored_settings import StoredSettings
from mailer.worker.tasks import Tasks, cancel
from mailer.worker.upkeep import Upkeep
from mailer.worker.watch import Watch

log = structlog.get_logger()

# These follow the wait for final replies. With Sentry's 2 s, the whole fits a grace period of 30 s.
_LAST_WRITES = 2.0
_GOODBYE = 0.7


class Worker:
    def __init__(self, settings: Settings, sentry: Sentry, queues: list[str]) -> None:
        if not settings.relays:
            raise BadSetting("MAILER_SMTP_URL is not set: write smtp://user:password@host:587")
        routes = settings.routes.only(queues) if queues else settings.routes
        if unrouted := [queue for queue in queues if not routes.relays_for(queue)]:
            raise BadSetting(
                f"MAILER_CONFIG gives no relays for queue {unrouted[0]}: add [queues.{unrouted[0]}]"
            )
        if not routes.relays():
            raise BadSetting(
                "MAILER_CONFIG has several relays: add [queues.NAME] with `relays`, or call one `default`"
            )
        self._settings = settings
        self._alerts = alerts = Alerts()
        self._started = asyncio.Event()
        self._stop = asyncio.Event()
        self._hurry = asyncio.Event()
        self._crashed = False
        self._tasks = Tasks(self._task_died)

        # A silent link must be noticed while there is still time to renew the leases over another.
        self._timeout = max(settings.lease_seconds / 3, 3.0)
        url = settings.database_url
        self._database = Database(url, size=3, timeout=self._timeout)
        self._writes = Database(url, size=1, timeout=self._timeout)  # Every dot waits for this one.
        self._loads = Database(url, size=2)
        self._chores = Database(url, size=2)
        look_again = asyncio.Event()
        self._ledger = Ledger(self._writes, settings.lease_seconds, Outage("record", alerts), look_again.set)
        self._reports = Reports(alerts)
        self._stored = StoredSettings(self._database)
        shared = Shared(
            settings,
            self._stored,
            self._tasks,
            self._ledger,
            self._database,
            self._loads,
            Memory(),
            self._reports,
            alerts,
            look_again,
        )
        self._couriers = [
            Courier(name, relay, shared) for name, relay in settings.relays.items() if name in routes.relays()
        ]
        self._dispatcher = Dispatcher(routes, self._couriers, shared)
        self._upkeep = Upkeep(shared)
        self._watch = Watch(self._chores, routes, self._couriers, shared)
        self._herald = Herald(self._chores, alerts, sentry)
        self._loops = [self._dispatcher.outage, self._ledger.outage, self._upkeep.outage]

    async def run(self, *, drain: bool) -> int:
        """Returns the exit code."""
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(self._loop_error)
        async with contextlib.AsyncExitStack() as stack:
            for database in (self._database, self._writes, self._loads, self._chores):
                stack.callback(database.close)
            stack.callback(self._herald.send_alone, leaving=True)
            stack.push_async_callback(self._tasks.cancel_all)
            try:
                if self._settings.metrics_listen:
                    await self._open_endpoints(self._settings.metrics_listen, stack)
                for number in (signal.SIGTERM, signal.SIGINT):
                    loop.add_signal_handler(number, self._signalled)
                await self._prepare(drain)
                if self._stop.is_set():
                    return int(self._crashed)
                held = await self._serve(drain)
            except MailerError:
                raise
            except Exception as error:
                self._alerts.crashed(error)
                return 1
        return int(self._crashed or held or len(self._ledger) > 0)

    async def _prepare(self, drain: bool) -> None:
        if drain:  # If it waited, cron would pile up processes.
            await schema.require_usable(self._database)
        else:
            await wait_for_schema(
                self._database, self._stop, self._settings.overdue_seconds, self._not_migrated
            )
        if not self._stop.is_set():
            await self._stored.store(self._settings)
            while await self._upkeep.once() and drain and not self._stop.is_set():
                pass

    def _not_migrated(self, problem: str) -> None:
        self._alerts.not_migrated(problem, self._settings.remind_seconds)
        self._herald.send_alone(leaving=False)

    async def _open_endpoints(self, listen: str, stack: contextlib.AsyncExitStack) -> None:
        from mailer.telemetry.metrics import Metrics
        from mailer.worker.endpoints import Endpoints

        self._reports.metrics = Metrics()
        patience = 4 * (self._timeout + CONNECT_TIMEOUT)
        endpoints = Endpoints(
            self._reports.metrics,
            self._watch,
            self._couriers,
            self._loops,
            self._started,
            self._stop,
            patience,
        )
        stack.push_async_callback(endpoints.close)
        await endpoints.open(*host_and_port(listen))

    async def _serve(self, drain: bool) -> bool:
        """Returns whether draining left mail behind a hold."""
        for outage in self._loops:
            outage.over()  # They have not stood still, however long the worker waited to start.
        self._started.set()
        start = self._tasks.start
        start("ledger", self._ledger.write())
        start("leases", self._ledger.keep_leases())
        dispatching = start("dispatch", self._dispatcher.run())
        reporting = [start("alerts", self._herald.run()), start("report", self._watch.report())]
        background = [
            start("listen", self._dispatcher.listen()),
            start("upkeep", self._upkeep.run(self._stop)),
            start("watch", self._watch.look()),
            start("prune", self._watch.prune()),
        ]
        shares = [courier.share for courier in self._couriers]
        sharing = [start("share", loop()) for share in shares for loop in (share.keep, share.enforce)]
        log.info("worker_started", relays=[courier.name for courier in self._couriers])

        await _first(self._stop, *([self._dispatcher.drained] if drain else []))
        drained = not self._stop.is_set()
        held = drained and self._dispatcher.mail_is_held
        await cancel(background)
        deadline = monotonic() + self._settings.shutdown_seconds
        await self._shut_down(dispatching, deadline)
        await cancel(sharing)
        time_left = min(max(deadline - monotonic(), _GOODBYE / 2), _LAST_WRITES)
        await _until(start("hand over", self._hand_over()), timeout=time_left)
        if drained:
            await _until(start("catch up", self._watch.catch_up()), self._stop)
        await _until(start("leave", self._leave(*reporting)), timeout=_GOODBYE)
        if held:
            log.error("mail_left_behind_a_hold")
        if len(self._ledger):
            log.error("outcomes_not_recorded", count=len(self._ledger))
        log.info("worker_stopped")
        return held

    async def _hand_over(self) -> None:
        for courier in self._couriers:
            await courier.share.give_up()
            with contextlib.suppress(DatabaseError):
                await courier.permits.refund(self._database)

    async def _leave(self, alerting: asyncio.Task[None], reporting: asyncio.Task[None]) -> None:
        await cancel([reporting])
        self._herald.stop()
        await asyncio.wait([alerting])
        await self._watch.leave()

    async def _shut_down(self, dispatching: asyncio.Task[None], deadline: float) -> None:
        log.info("worker_stopping")
        self._dispatcher.stop()
        busy = [dispatching, *(task for courier in self._couriers for task in courier.stop())]
        await _until(
            asyncio.gather(*busy, return_exceptions=True),
            self._hurry,
            timeout=max(deadline - monotonic(), 0.05),
        )
        await cancel(busy)
        await _first(self._ledger.empty, timeout=_LAST_WRITES)
        await _first(self._ledger.empty, self._hurry, timeout=max(deadline - monotonic(), 0))

    def _signalled(self) -> None:
        (self._hurry if self._stop.is_set() else self._stop).set()

    def _task_died(self, error: BaseException) -> None:
        self._alerts.crashed(error)
        self._crashed = True
        self._stop.set()

    def _loop_error(self, _: asyncio.AbstractEventLoop, context: dict[str, object]) -> None:
        # The default handler prints the arguments of callbacks, which can be mail.
        error = context.get("exception")
        if "handle" in context and isinstance(error, BaseException):
            self._task_died(error)
        else:
            log.warning("event_loop_notice", error=type(error).__name__)


async def _first(*events: asyncio.Event, timeout: float | None = None) -> None:
    waits = [asyncio.create_task(event.wait()) for event in events]
    await asyncio.wait(waits, timeout=timeout, return_when=asyncio.FIRST_COMPLETED)
    for wait in waits:
        wait.cancel()


async def _until(work: asyncio.Future[Any], *events: asyncio.Event, timeout: float | None = None) -> None:
    done = asyncio.Event()
    work.add_done_callback(lambda _: done.set())
    await _first(done, *events, timeout=timeout)
