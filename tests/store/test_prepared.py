"""Applications that commit in two phases."""

from mailer.demo.postgres import Postgres
from mailer.store.migrations import migrate
from tests.support.database import Database, enqueue
from tests.support.ledger import addresses, once_each
from tests.support.workers import Workers


async def test_mail_is_enqueued_and_decided_on_in_prepared_transactions(relay, tmp_path):
    with Postgres({"fsync": "off", "max_prepared_transactions": "2"}) as postgres:
        await migrate(postgres.url())
        workers = Workers(postgres.url(), tmp_path)
        try:
            workers.start(relay)
            async with Database(postgres.url()) as db, db.connect() as application:

                async def in_two_phases(work, end="COMMIT"):
                    await db.execute("SELECT mailer.survey(true)")  # As a worker does before it sleeps.
                    await application.execute("BEGIN")
                    result = await work
                    await application.execute("PREPARE TRANSACTION 'mail'")
                    await application.execute(f"{end} PREPARED 'mail'")
                    return result

                await in_two_phases(enqueue(application), "ROLLBACK")
                relay.on("rcpt", "550 5.1.1 No such user", times=1)
                failed = await in_two_phases(enqueue(application, to_addrs=["bob@example.com"]))
                await db.wait_for(failed, "failed")
                await in_two_phases(application.execute("SELECT mailer.retry($1, 'mended')", failed))
                for address in addresses(5):
                    await db.wait_for(await in_two_phases(enqueue(application, to_addrs=[address])), "sent")
                await db.wait_for(failed, "sent")
        finally:
            workers.close()

    assert relay.copies == once_each(["bob@example.com", *addresses(5)])
