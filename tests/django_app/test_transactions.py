"""Which mail goes, when a transaction or the database fails."""

from tests.support.ledger import once_each

BREAK = """
        def break_it(how):
            with contextlib.suppress(Error), how:
                connection.cursor().execute("SELECT 1 / 0")

        # Django knows of the second, and only PostgreSQL of the first.
        WAYS = contextlib.nullcontext(), transaction.atomic(savepoint=False)
"""


def mailed(*names):
    return once_each(f"{name}@example.com" for name in names)


async def test_mail_shares_the_fate_of_its_transaction(project, relay, workers):
    await project.run(f"""{BREAK}
        to("autocommit").send()
        with transaction.atomic():
            to("committed").send()
            with transaction.atomic():
                to("savepoint").send()
                transaction.set_rollback(True)
        with transaction.atomic():
            to("undone").send()
            # These look just like a report.
            mail_managers("New order", "Look.")
            send_mail("[Django] Receipt", "Look.", None, ["admin@shop.example"])
            transaction.set_rollback(True)
        for how in WAYS:
            with transaction.atomic():
                break_it(how)
                with raises(Error):
                    to("broken").send()
                assert EmailBackend(fail_silently=True).send_messages([to("broken")]) == 0
        transaction.set_autocommit(False)
        to("manual").send()
        transaction.rollback()

        async def view():
            to("unsafe").send()
        with raises(django.core.exceptions.SynchronousOnlyOperation):
            asyncio.run(view())
    """)
    await workers.drain(relay)

    assert relay.copies == mailed("autocommit", "committed")


async def test_a_refused_message_leaves_the_transaction_usable(project, relay, workers):
    result = await project.run("""
        refused = to("refused", headers={"X-Mailer-Tag": "x" * 201})
        with raises(Error, match="tag is over the limit"):
            EmailBackend().send_messages([to("none"), refused])
        with transaction.atomic():
            first = to("none")
            with raises(Error, match="tag is over the limit"):
                EmailBackend().send_messages([first, refused])
            assert not hasattr(first, "mailer_id")
            misread = to("refused", headers={"X-Mailer-Priority": "high"})
            batch = [to("before"), refused, misread, EmailMessage("To nobody"), to("after")]
            assert EmailBackend(fail_silently=True).send_messages(batch) == 2
            with warnings.catch_warnings(action="ignore"):  # Django 6.1 deprecates the argument.
                assert refused.send(fail_silently=True) == 0
            to("last").send()
    """)
    await workers.drain(relay)

    assert relay.copies == mailed("before", "after", "last")
    assert result.stderr.count("A mail was not enqueued") == 3 and "example.com" not in result.stderr


async def test_a_report_arrives_whatever_the_caller_is_doing(project, relay, workers):
    project.configure("DATABASES['default']['OPTIONS'] = {'pool': {'min_size': 1, 'max_size': 1}}")
    result = await project.run(f"""{BREAK}
        def report(subject):
            mail_admins(subject, "Look: \\0 \\udcff" if django.VERSION < (6, 0) else "Look: \\0")
            logging.getLogger("django.request").error(subject)

        with transaction.atomic():
            to("undone").send()
            report("rolled back")
            transaction.set_rollback(True)
        for how in WAYS:
            with transaction.atomic():
                break_it(how)
                report("broken")

        async def view():
            report("async")
        asyncio.run(view())
    """)
    await workers.drain(relay)

    assert result.stderr == ""
    assert relay.copies == {"admin@shop.example": 8}
    assert sorted(mail.message["Subject"] for mail in relay.kept) == sorted(
        f"[Django] {level}{subject}"
        for level in ("", "ERROR: ")
        for subject in ("rolled back", "broken", "broken", "async")
    )


async def test_without_a_database_logging_raises_nothing_and_does_not_loop(project, db):
    result = await project.run(
        """
        from django.utils.log import AdminEmailHandler
        logging.root.addHandler(AdminEmailHandler())
        logging.error("Trouble")
        with raises(Error):
            mail_admins("Trouble", "Look.")
        """,
        DATABASE_URL=f"{db.url}_missing",
    )

    assert result.stderr.count("a report to the admins was not enqueued: OperationalError") == 1


async def test_an_error_that_is_logged_while_connecting_neither_loops_nor_hangs(project, db):
    result = await project.run("""
        import faulthandler
        faulthandler.dump_traceback_later(30, exit=True)
        log = logging.getLogger("django.request")

        def set_up(**_):
            connection.ensure_connection()  # As django.contrib.postgres does.
            log.error("Could not set the connection up")
        django.db.backends.signals.connection_created.connect(set_up)

        async def view():
            log.error("Trouble")
            await asyncio.sleep(0.01)
        asyncio.run(view())
        log.error("Trouble")
        assert connection.connection is None
    """)

    assert await db.counts() == {"queued": 2}
    assert "while another report was being enqueued" in result.stderr


async def test_a_backend_of_the_projects_own_still_works(project, relay, workers):
    (project.directory / "outbox.py").write_text("""
from django.core.mail.backends.base import BaseEmailBackend
from django.db import connection

class Backend(BaseEmailBackend):
    def send_messages(self, email_messages):
        rows = [(m.from_email, m.to, m.cc, m.bcc, m.message().as_bytes()) for m in email_messages]
        with connection.cursor() as cursor:
            cursor.executemany(
                "INSERT INTO mailer.outbox (from_addr, to_addrs, cc_addrs, bcc_addrs, raw) "
                "VALUES (%s, %s, %s, %s, %s)", rows)
        return len(rows)
""")

    await project.run("""
        import outbox
        django.core.mail.DNS_NAME._fqdn = "shop.example"
        outbox.Backend().send_messages([to("ann")])
    """)
    await workers.drain(relay)

    assert relay.copies == mailed("ann")
