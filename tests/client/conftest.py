from tests.upgrade.conftest import old_db, schema_of

__all__ = ["old_db", "schema_of"]
