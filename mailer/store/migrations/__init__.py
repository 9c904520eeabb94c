"""Installing and upgrading the schema. migrations/README.md explains how it works."""

from mailer.store.migrations.running import migrate, script

__all__ = ["migrate", "script"]
