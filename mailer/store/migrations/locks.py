"""The SQL that takes an upgrade's locks, without holding up applications or parking a worker's mail."""

from collections.abc import Sequence

from mailer.store.database import LOCK_NOT_AVAILABLE

# While a migration waits for a lock, INSERTs wait behind it. This is also under PostgreSQL's default
# deadlock_timeout of 1 s, so in a deadlock between it and an application, the migration gives way.
_LONGEST_WAIT_MS = 750
_KEY = int.from_bytes(b"mailer")
_HAND_OVER_SECONDS = 10

ANOTHER_MIGRATE = "ML001"

# It fails at once. A waiting query would hold a snapshot, which the other migration's index build waits for.
ONE_AT_A_TIME = f"""DO $$ BEGIN
    IF NOT pg_try_advisory_xact_lock({_KEY}) THEN
        RAISE 'another migrate is running' USING ERRCODE = '{ANOTHER_MIGRATE}';
    END IF;
END $$"""

# Autovacuum gives way only to somebody who has waited for deadlock_timeout. This wait holds up no INSERT.
STOP_VACUUM = """DO $$
DECLARE
    name text;
BEGIN
    SET LOCAL lock_timeout = '5s';
    FOR name IN SELECT tablename FROM pg_tables WHERE schemaname = 'mailer' AND tableowner = current_user LOOP
        EXECUTE format('LOCK TABLE mailer.%I IN SHARE UPDATE EXCLUSIVE MODE', name);
    END LOOP;
END $$"""

# A client that hangs before its COMMIT must not keep the locks.
WAIT_BRIEFLY = [
    f"SET LOCAL lock_timeout = {_LONGEST_WAIT_MS}",
    "SET LOCAL idle_in_transaction_session_timeout = '5s'",
]

# Until the transaction ends, `mailer.may_claim` says no.
STOP_CLAIMS = "LOCK TABLE mailer.schema_version IN EXCLUSIVE MODE"

# A worker that the new code does not serve could not record its outcomes afterwards.
LET_WORKERS_FINISH = f"""DO $$ BEGIN
    WHILE EXISTS (SELECT FROM mailer.pending WHERE token IS NOT NULL AND lease_until > clock_timestamp()) LOOP
        IF clock_timestamp() > statement_timestamp() + interval '{_HAND_OVER_SECONDS} seconds' THEN
            RAISE 'workers still have mail in hand' USING ERRCODE = '{LOCK_NOT_AVAILABLE}';
        END IF;
        PERFORM pg_sleep(0.05);
    END LOOP;
END $$"""


def take_together(*orders: Sequence[str]) -> list[str]:
    """Takes several locks within one time limit, where `lock_timeout` would count anew for each.

    Each order lists the same locks. The next is tried if one fails, as it does against applications that
    keep taking two of them the other way round.
    """
    if not orders[0]:
        return []
    rows = ",\n        ".join(f"ARRAY{list(order)}" for order in dict.fromkeys(map(tuple, orders)))
    return [
        f"""DO $$
DECLARE
    locks text[];
    lock text;
    deadline timestamptz;
BEGIN
    FOREACH locks SLICE 1 IN ARRAY ARRAY[
        {rows}
    ] LOOP
        deadline := clock_timestamp() + interval '{_LONGEST_WAIT_MS} ms';
        BEGIN
            FOREACH lock IN ARRAY locks LOOP
                PERFORM set_config('lock_timeout',
                    greatest(1, ceil(1000 * date_part('epoch', deadline - clock_timestamp())))::text, true);
                EXECUTE lock;
            END LOOP;
            SET LOCAL lock_timeout = 100;  -- What follows should need no other lock.
            RETURN;
        EXCEPTION WHEN lock_not_available THEN
            PERFORM pg_sleep(0.25);  -- for those who were held up to finish
        END;
    END LOOP;
    RAISE 'other transactions are using the tables of mailer' USING ERRCODE = '{LOCK_NOT_AVAILABLE}';
END $$"""
    ]
