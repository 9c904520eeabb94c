"""The SQL that takes an upgrade's locks, without holding up applications or parking a worker's mail."""

from collections.abc import Iterable

# While a migration waits for a lock, INSERTs wait behind it. This is also under PostgreSQL's default
# deadlock_timeout of 1 s, so that in a deadlock the migration gives way, and not the application.
_LONGEST_WAIT = "750ms"
_KEY = int.from_bytes(b"mailer")
_HAND_OVER_SECONDS = 10

ANOTHER_MIGRATE = "55006"  # object_in_use
NOT_AVAILABLE = "55P03"  # lock_not_available

# It does not wait for its turn: a concurrent index build would in turn wait for it.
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
    f"SET LOCAL lock_timeout = '{_LONGEST_WAIT}'",
    "SET LOCAL idle_in_transaction_session_timeout = '5s'",
]

# Until the transaction ends, `mailer.may_claim` says no.
STOP_CLAIMS = "LOCK TABLE mailer.schema_version IN EXCLUSIVE MODE"

# A worker that the new code does not serve could not record its outcomes afterwards.
LET_WORKERS_FINISH = f"""DO $$ BEGIN
    WHILE EXISTS (SELECT FROM mailer.pending WHERE token IS NOT NULL AND lease_until > clock_timestamp()) LOOP
        IF clock_timestamp() > statement_timestamp() + interval '{_HAND_OVER_SECONDS} seconds' THEN
            RAISE 'workers still have mail in hand' USING ERRCODE = '{NOT_AVAILABLE}';
        END IF;
        PERFORM pg_sleep(0.05);
    END LOOP;
END $$"""


def take_together(locks: Iterable[str]) -> list[str]:
    """With one time limit for them all, as `lock_timeout` counts anew for each."""
    if not (lines := "".join(f"    {lock};\n" for lock in locks)):
        return []
    block = f"""DO $$ BEGIN
{lines}EXCEPTION WHEN query_canceled OR lock_not_available THEN
    RAISE 'another transaction is using the tables of mailer' USING ERRCODE = '{NOT_AVAILABLE}';
END $$"""
    return [f"SET LOCAL statement_timeout = '{_LONGEST_WAIT}'", block, "SET LOCAL statement_timeout = 0"]
