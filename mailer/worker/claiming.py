"""Surveys the waiting mail, makes a plan, carries it out, and sleeps until there may be more."""

import asyncio
from collections.abc import Sequence
from time import monotonic

from mailer.policy.lanes import Lane, LaneWatch
from mailer.policy.plan import Plan, make_plan
from mailer.policy.routing import Routes
from mailer.store import claims
from mailer.store.database import Database
from mailer.worker.group_commit import GroupCommit
from mailer.worker.outage import Outage
from mailer.worker.relay.feeder import Feeder
from mailer.worker.tasks import wait_for

# Polling is what makes delivery certain; NOTIFY only makes it prompt.
_POLL = 1.0
_POLL_WITHOUT_NOTIFY = 0.2
# An INSERT that did not NOTIFY may be about to commit: look again soon, then less and less often.
_FIRST_GLANCE = 0.002
_NEXT_LANES = 0.05  # While more lanes are open than one survey looks at.


class ClaimLoop:
    def __init__(
        self,
        database: Database,
        routes: Routes,
        feeders: Sequence[Feeder],
        lanes: LaneWatch,
        commits: GroupCommit,
        wake: asyncio.Event,
        outage: Outage,
    ) -> None:
        self.outage = outage
        self.drained = asyncio.Event()
        self.mail_is_held = False  # Whether draining left any behind.
        self._database = database
        self._routes = routes
        self._feeders = {feeder.name: feeder for feeder in feeders}
        self._lanes = lanes
        self._commits = commits
        self._wake = wake
        self._has_backlog = False  # The last claim got all that it asked for.
        self._resumes: int | None = None
        self._poll = _POLL
        self._stopping = False

    async def run(self, *, drain: bool) -> None:
        while not self._stopping:
            self._wake.clear()
            if pause := await self.outage.persist(lambda: self._once(drain)):
                await wait_for(self._wake, pause)

    def stop(self) -> None:
        """A claim that is under way is let finish: cancelled, it could commit and leave its mail leased."""
        self._stopping = True
        self._wake.set()

    async def _once(self, drain: bool) -> float:
        """Returns how long to sleep unless woken."""
        if self._stopping or self._commits.outage.since is not None:  # No mail can go without its mark.
            return _POLL_WITHOUT_NOTIFY
        nothing_in_hand = self._commits.empty.is_set()
        for feeder in self._feeders.values():
            await feeder.tidy()
        has_room = any(feeder.wants_mail(monotonic()) for feeder in self._feeders.values())
        if not has_room and not nothing_in_hand:
            return _POLL

        lanes = self._lanes.to_survey(monotonic())
        was_backlog = self._has_backlog
        plan = self._plan(await self._survey(lanes, sleepy=has_room and not was_backlog), lanes)
        if drain and plan.only_repeats_probes:  # They would go on for as long as the hold does.
            plan.orders.clear()
        if await self._carry_out(plan) or was_backlog:
            return 0
        if drain and nothing_in_hand and not plan.more_will_go and not self._wake.is_set():
            if lanes is not None:
                self._lanes.look_at_all()
                return 0
            self.mail_is_held = plan.mail_is_held
            self.drained.set()
        return max(min(plan.sleep, self._poll, _NEXT_LANES if self._lanes.has_more else _POLL), 0.001)

    async def _survey(self, lanes: list[Lane] | None, *, sleepy: bool) -> claims.Survey:
        listening = not self._database.is_pooled
        in_trouble = any(feeder.is_in_trouble for feeder in self._feeders.values())
        survey = await claims.survey(
            self._database, lanes, sleepy=sleepy and listening, with_newest=in_trouble
        )
        longest = _POLL if listening and survey.notifies else _POLL_WITHOUT_NOTIFY
        self._poll = _FIRST_GLANCE if survey.stirred else min(self._poll * 2, longest)
        return survey

    def _plan(self, survey: claims.Survey, lanes: list[Lane] | None) -> Plan:
        was_resumed = self._resumes not in (None, survey.resumes)
        self._resumes, now = survey.resumes, monotonic()
        for feeder in self._feeders.values():
            feeder.follow(survey, self._routes, is_full=lanes is None, was_resumed=was_resumed)
        states = [feeder.state(now) for feeder in self._feeders.values()]
        plan = make_plan(survey.lines, survey.paused, self._routes, states, now)
        self._lanes.surveyed(lanes, len(survey.lines), plan.open_lanes, plan.held_lanes, now)
        if was_resumed:
            self._lanes.look_at_all()
            self._wake.set()
        return plan

    async def _carry_out(self, plan: Plan) -> bool:
        """Returns whether anything changed, so that a new plan is needed."""
        for name in plan.connect:
            self._feeders[name].pool.connect_ahead()
        for name in plan.unclog:
            self._feeders[name].pool.drop_a_stalled_connection()
        changed = self._has_backlog = False
        for order in plan.orders:
            claimed = await self._feeders[order.relay].claim(order)
            changed = changed or any(claimed) or order.turn is not None
            self._has_backlog = self._has_backlog or len(claimed.claims) == order.most
            if order.alone and claimed.claims:
                break
        return changed
