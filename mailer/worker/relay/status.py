"""What holds up one relay's mail, for `mailer status` and the metrics."""

import time
from datetime import UTC, datetime
from itertools import islice

from mailer.policy.scopes import RELAY
from mailer.policy.troubles import Troubles
from mailer.store.overview import Holdup
from mailer.worker.relay.dialer import Dialer
from mailer.worker.relay.pool import Pool
from mailer.worker.relay.rate_limits import RateLimits

_MOST_SHOWN = 100


class RelayStatus:
    def __init__(self, pool: Pool, dialer: Dialer, troubles: Troubles, rates: RateLimits) -> None:
        self.name = dialer.name
        self._pool = pool
        self._dialer = dialer
        self._troubles = troubles
        self._rates = rates
        self._clock_began = time.time() - time.monotonic()

    @property
    def connections(self) -> int:
        return self._pool.live

    @property
    def is_held(self) -> bool:
        """The relay is taking nobody's mail."""
        trouble = self._troubles.get(RELAY)
        return bool(self._dialer.down or (trouble and trouble.turns_mail_away))

    @property
    def senders_held(self) -> int:
        return len({t.scope.sender for t in self._troubles.shown() if t.turns_mail_away} - {""})

    def holdups(self) -> list[Holdup]:
        found = list(self._rates.used_up.values())
        if down := self._dialer.down:
            return [*found, Holdup(self.name, None, down.cause, down.detail, self._time(down.since))]
        return found + [
            Holdup(
                self.name,
                trouble.scope.sender or None,
                trouble.latest.cause,
                trouble.latest.reply,
                self._time(trouble.since),
                domain=trouble.scope.domain or None,
                state=trouble.state,
            )
            for trouble in islice(self._troubles.shown(), _MOST_SHOWN)
        ]

    def _time(self, monotonic: float) -> datetime:
        return datetime.fromtimestamp(self._clock_began + monotonic, UTC)
