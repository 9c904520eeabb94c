"""Copies of a running PostgreSQL server, as backups and failovers make them."""

import os

from mailer.demo.postgres import Postgres
from tests.support.waiting import eventually

_CAUGHT_UP = "SELECT bool_and(replay_lsn >= $1) FROM pg_stat_replication"


class BaseBackup(Postgres):
    """It starts as after a crash, on the same timeline, as a disk snapshot does."""

    options = ()

    def __init__(self, primary, settings=None):
        super().__init__(settings or {"fsync": "off"})
        self._primary, self._password = primary, primary._password

    def _create(self, directory):
        if self._owner:
            os.chown(directory, self._owner.pw_uid, self._owner.pw_gid)
        options = (*self.options, "--checkpoint=fast", "--no-sync", f"--dbname={self._primary.url()}")
        assert self._spawn(directory, "pg_basebackup", *options).wait() == 0


class Standby(BaseBackup):
    options = ("--write-recovery-conf",)

    def _serve(self, directory):
        # A copy of a former standby has its settings.
        conf = directory / "data" / "postgresql.auto.conf"
        lines = conf.read_text().splitlines(keepends=True)
        conf.write_text("".join(line for line in lines if line != "primary_conninfo = ''\n"))
        super()._serve(directory)


class PointInTime(BaseBackup):
    """Recovers to the end of the backup, and goes on from there on a new timeline."""

    def __init__(self, primary):
        recovery = {"restore_command": "false", "recovery_target": "immediate"}
        super().__init__(primary, {"fsync": "off", "recovery_target_action": "promote", **recovery})

    def _create(self, directory):
        super()._create(directory)
        (directory / "data" / "recovery.signal").touch()


async def stop_replication(primary, standby):
    """Of two `Database`s. The standby gets all that is committed so far, and then no more."""
    written = await primary.fetchval("SELECT pg_current_wal_flush_lsn()")
    await eventually(lambda: primary.fetchval(_CAUGHT_UP, written))
    await standby.execute("ALTER SYSTEM SET primary_conninfo = ''")
    await standby.execute("SELECT pg_reload_conf()")
    await eventually(lambda: standby.fetchval("SELECT count(*) FROM pg_stat_wal_receiver"), 0)
