"""Puts together what a worker has for one relay."""

import asyncio
from typing import NamedTuple

from mailer.config import Settings
from mailer.policy.connections import ConnectionLimit
from mailer.policy.health import RelayHealth
from mailer.policy.lanes import LaneWatch
from mailer.smtp.connecting import Connector
from mailer.store.database import Database
from mailer.worker.group_commit import GroupCommit
from mailer.worker.outage import Outage
from mailer.worker.relay.connection_share import ConnectionShare
from mailer.worker.relay.dialer import Dialer
from mailer.worker.relay.feeder import Feeder
from mailer.worker.relay.loader import Loader
from mailer.worker.relay.memory import MemoryBudget
from mailer.worker.relay.pool import Pool
from mailer.worker.relay.preparer import Preparer
from mailer.worker.relay.rate_limits import RateLimits
from mailer.worker.relay.recorder import Recorder
from mailer.worker.relay.status import RelayStatus
from mailer.worker.relay.templates import TemplateCache
from mailer.worker.reporter import Reporter
from mailer.worker.tasks import Tasks


class RelayParts(NamedTuple):
    """Those that the worker starts, stops or asks."""

    feeder: Feeder
    pool: Pool
    share: ConnectionShare
    rates: RateLimits
    status: RelayStatus


def assemble(
    name: str,
    settings: Settings,
    *,
    claims: Database,
    loader: Loader,
    templates: TemplateCache,
    commits: GroupCommit,
    lanes: LaneWatch,
    memory: MemoryBudget,
    reporter: Reporter,
    share_outage: Outage,
    tasks: Tasks,
    wake: asyncio.Event,
) -> RelayParts:
    relay, backoff = settings.relays[name], settings.backoff
    health = RelayHealth(backoff)
    limit = ConnectionLimit(relay.connections, relay.endpoint.host, backoff)
    share = ConnectionShare(name, limit.most, settings.lease_seconds, claims, share_outage)
    rates = RateLimits(name, reporter)
    dialer = Dialer(name, Connector(name, relay), limit, settings.rules, reporter, wake)
    preparer = Preparer(settings.rules, backoff, relay.provider, settings.guard, loader, templates, reporter)
    recorder = Recorder(name, health, lanes, rates, commits, reporter, wake)
    pool = Pool(relay, dialer, limit, share, rates, health, preparer, recorder, memory, commits, tasks, wake)
    feeder = Feeder(name, pool, health, rates, recorder, commits, claims)
    return RelayParts(feeder, pool, share, rates, RelayStatus(pool, dialer, health.troubles, rates))
