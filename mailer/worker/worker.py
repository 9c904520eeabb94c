"""A worker's life: putting it together, running it, and shutting it down."""

import asyncio
import contextlib
import signal
from functools import partial
from time import monotonic

import structlog

from mailer.config import Settings
from mailer.config.values import host_and_port
from mailer.errors import BadSetting, MailerError
from mailer.policy.journal import Journal
from mailer.policy.lanes import LaneWatch
from mailer.policy.routing import Routes
from mailer.store import claims, schema
from mailer.store.database import CONNECT_TIMEOUT, Database, DatabaseError
from mailer.telemetry.alerts import Alerts
from mailer.telemetry.sentry import Sentry
from mailer.worker.claiming import ClaimLoop
from mailer.worker.group_commit import GroupCommit
from mailer.worker.outage import Outage
from mailer.worker.relay.loader import Loader
from mailer.worker.relay.memory import MemoryBudget
from mailer.worker.relay.parts import assemble
from mailer.worker.relay.templates import TemplateCache
from mailer.worker.reporter import Reporter
from mailer.worker.starting import take_connections, wait_for_schema
from mailer.worker.stored_settings import StoredSettings
from mailer.worker.tasks import Tasks, cancel, until_any, until_done
from mailer.worker.upkeep.alert_sender import AlertSender
from mailer.worker.upkeep.heartbeat import Heartbeat
from mailer.worker.upkeep.pruner import Pruner
from mailer.worker.upkeep.reaper import Reaper
from mailer.worker.upkeep.reminders import Reminders
from mailer.worker.upkeep.witness import Witness
lazy from mailer.telemetry.metrics import Metrics
lazy from mailer.worker.endpoints import Endpoints

log = structlog.get_logger()

# These follow the wait for final replies. With Sentry's 2 s, the whole fits a grace period of 30 s.
_LAST_WRITES = 2.0
_GOODBYE = 0.7
_WATCH_EVERY = 0.25


class Worker:
    def __init__(self, settings: Settings, sentry: Sentry, queues: list[str]) -> None:
        routes = _routes(settings, queues)
        self._settings = settings
        self._alerts = alerts = Alerts()
        self._started = asyncio.Event()
        self._stop = asyncio.Event()
        self._hurry = asyncio.Event()
        self._crashed = False
        self._tasks = Tasks(self._task_died)

        # A silent link must be noticed while there is still time to renew the leases over another.
        self._timeout = max(settings.lease_seconds / 3, 3.0)
        url, wake = settings.database_url, asyncio.Event()
        # A worker's three connections. Every dot waits for the first, and all quick queries share the second.
        connect = partial(Database, url, size=1, autocommit=True)
        for_commits = connect(timeout=self._timeout)
        self._database = connect(timeout=self._timeout, listen=(claims.CHANNEL, wake.set))
        for_slow_work = connect()
        self._databases = [self._database, for_commits, for_slow_work]
        self._loader = Loader(for_slow_work, url)

        self._reporter = reporter = Reporter(alerts)
        self._stored = stored = StoredSettings(self._database)
        journal, lease = Journal(), settings.lease_seconds
        self._commits = GroupCommit(
            for_commits, journal, lease, Outage("record", alerts), wake.set, self._disconnect
        )
        lanes, memory, templates = LaneWatch(), MemoryBudget(), TemplateCache(self._loader)
        self._relays = [
            assemble(
                name,
                settings,
                claims=self._database,
                loader=self._loader,
                templates=templates,
                commits=self._commits,
                lanes=lanes,
                memory=memory,
                reporter=reporter,
                share_outage=Outage("connections", alerts),
                tasks=self._tasks,
                wake=wake,
            )
            for name in settings.relays
            if name in routes.relays()
        ]
        stored.on_change += [part.follow for relay in self._relays for part in (relay.rates, relay.share)]
        feeders, self._statuses = [r.feeder for r in self._relays], [r.status for r in self._relays]
        self._claim_loop = ClaimLoop(
            self._database, routes, feeders, lanes, self._commits, wake, Outage("claim", alerts)
        )
        self._reaper = Reaper(
            self._database, stored, settings.backoff, reporter, wake, Outage("upkeep", alerts)
        )
        witness = Witness(self._database, journal, lease, self._commits.give_up_unmarked)
        self._heartbeat = Heartbeat(witness, settings, routes, self._statuses, Outage("report", alerts))
        self._pruner = Pruner(for_slow_work, stored, reporter, Outage("prune", alerts))
        self._reminders = Reminders(for_slow_work, settings, alerts)
        self._alert_sender = AlertSender(for_slow_work, alerts, sentry)
        self._loops = [self._claim_loop.outage, self._commits.outage, self._reaper.outage]

    async def run(self, *, drain: bool) -> int:
        """Returns the exit code."""
        loop = asyncio.get_running_loop()
        loop.set_exception_handler(self._loop_error)
        async with contextlib.AsyncExitStack() as stack:
            stack.callback(self._disconnect)
            await stack.enter_async_context(self._alert_sender.running(self._task_died))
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
        return int(self._crashed or held or len(self._commits) > 0)

    def _disconnect(self) -> None:
        for database in self._databases:
            database.close()
        self._loader.close()

    async def _prepare(self, drain: bool) -> None:
        if drain:  # If it waited, cron would pile up processes.
            await schema.require_usable(self._database)
        else:
            await wait_for_schema(
                self._database, self._stop, self._settings.overdue_seconds, self._not_migrated
            )
        if not self._stop.is_set():
            await take_connections(self._databases)
            await self._stored.store(self._settings)
            await self._heartbeat.once()
            while await self._reaper.once() and drain and not self._stop.is_set():
                pass

    def _not_migrated(self, problem: str) -> None:
        self._alerts.not_migrated(problem, self._settings.remind_seconds)

    async def _open_endpoints(self, listen: str, stack: contextlib.AsyncExitStack) -> None:
        self._reporter.metrics = Metrics()
        patience = 4 * (self._timeout + CONNECT_TIMEOUT)
        endpoints = Endpoints(
            self._reporter.metrics,
            self._reminders,
            self._statuses,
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
        start("commit", self._commits.write())
        start("leases", self._commits.renew_leases())
        claiming = start("claim", self._claim_loop.run(drain=drain))
        reporting = start("heartbeat", self._heartbeat.run())
        self._alerts.news.set()  # An earlier worker may have left some unsent.
        watch_every = min(_WATCH_EVERY, self._settings.backoff.free_cap)
        background = [
            start("reap", self._reaper.run(self._settings.lease_seconds, self._stop)),
            start("remind", self._reminders.run()),
            start("prune", self._pruner.run()),
            *(start("watch", relay.pool.watch(watch_every)) for relay in self._relays),
        ]
        shares = [relay.share for relay in self._relays]
        sharing = [start("share", loop()) for share in shares for loop in (share.keep, share.enforce)]
        log.info("worker_started", relays=[status.name for status in self._statuses])

        await until_any(self._stop, self._claim_loop.drained)
        drained = not self._stop.is_set()
        held = drained and self._claim_loop.mail_is_held
        await cancel(background)
        deadline = monotonic() + self._settings.shutdown_seconds
        await self._shut_down(claiming, deadline)
        await cancel(sharing)
        time_left = min(max(deadline - monotonic(), _GOODBYE / 2), _LAST_WRITES)
        await until_done(start("hand over", self._hand_over()), timeout=time_left)
        if drained:
            await until_done(start("catch up", self._catch_up()), self._stop)
        await until_done(start("leave", self._leave(reporting)), timeout=_GOODBYE)
        if held:
            log.error("mail_left_behind_a_hold")
        if len(self._commits):
            log.error("outcomes_not_recorded", count=len(self._commits))
        log.info("worker_stopped")
        return held

    async def _hand_over(self) -> None:
        for relay in self._relays:
            await relay.share.give_up()
            with contextlib.suppress(DatabaseError):
                await relay.rates.refund(self._database)

    async def _catch_up(self) -> None:
        """For a worker that drains, and so does not stay for its loops to come round."""
        with contextlib.suppress(DatabaseError):
            while await self._heartbeat.once() or await self._pruner.once():
                pass
            await self._reminders.once()

    async def _leave(self, reporting: asyncio.Task[None]) -> None:
        await cancel([reporting])
        await self._heartbeat.say_goodbye()

    async def _shut_down(self, claiming: asyncio.Task[None], deadline: float) -> None:
        log.info("worker_stopping")
        self._claim_loop.stop()
        busy = [claiming, *(task for relay in self._relays for task in relay.pool.stop())]
        await until_done(
            asyncio.gather(*busy, return_exceptions=True),
            self._hurry,
            timeout=max(deadline - monotonic(), 0.05),
        )
        await cancel(busy)
        await until_any(self._commits.empty, timeout=_LAST_WRITES)
        await until_any(self._commits.empty, self._hurry, timeout=max(deadline - monotonic(), 0))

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


def _routes(settings: Settings, queues: list[str]) -> Routes:
    if not settings.relays:
        raise BadSetting("MAILER_SMTP_URL is not set: write smtp://user:password@host:587")
    routes = settings.routes.only(queues) if queues else settings.routes
    if unrouted := [queue for queue in queues if not routes.relays_for(queue)]:
        raise BadSetting(f"MAILER_CONFIG gives no relays for queue {unrouted[0]}: add [queues.{unrouted[0]}]")
    if not routes.relays():
        raise BadSetting(
            "MAILER_CONFIG has several relays: add [queues.NAME] with `relays`, or call one `default`"
        )
    return routes
