"""`enqueue` and Django's backend beside a plain INSERT."""

import asyncio
import base64
import json
import os
import statistics
import time
from urllib.parse import urlsplit

import django
import psycopg
from django.conf import settings
from django.core.mail import EmailMultiAlternatives
from django.db import transaction

from mailer import Attachment, enqueue
from mailer.demo.postgres import Postgres
from mailer.django import EmailBackend
from mailer.store.migrations import migrate

SENDER, TO, SUBJECT = "Shop <hi@shop.example>", ["ann@example.com"], "Your order"
TEXT, HTML = "Thank you for your order.\n" * 40, "<p>Thank you for your order.</p>\n" * 120
INSERT = """INSERT INTO mailer.outbox (from_addr, to_addrs, subject, text_body, html_body, attachments)
    VALUES (%s, %s, %s, %s, %s, %s) RETURNING id"""
# Mails in one transaction, the attachment, and how often to repeat it.
CASES = {"1 mail": (1, None, 300), "1,000 mails": (1000, None, 5), "20 MB": (1, os.urandom(20_000_000), 5)}


def insert(connection, count, file):
    with connection.transaction():
        for _ in range(count):
            files = file and json.dumps([{"filename": "a.bin", "content": base64.b64encode(file).decode()}])
            connection.execute(INSERT, (SENDER, TO, SUBJECT, TEXT, HTML, files)).fetchone()


def client(connection, count, file):
    content = {"subject": SUBJECT, "text_body": TEXT, "html_body": HTML}
    with connection.transaction():
        for _ in range(count):
            files = file and [Attachment("a.bin", file)]
            enqueue(connection, from_addr=SENDER, to_addrs=TO, attachments=files, **content)


def backend(_, count, file):
    with transaction.atomic():
        for _ in range(count):
            message = EmailMultiAlternatives(SUBJECT, TEXT, SENDER, TO, alternatives=[(HTML, "text/html")])
            if file:
                message.attach("a.bin", file)
            EmailBackend().send_messages([message])


def main(url):
    asyncio.run(migrate(url))
    parts = urlsplit(url)
    login = {"USER": parts.username, "PASSWORD": parts.password, "HOST": parts.hostname, "PORT": parts.port}
    database = {"ENGINE": "django.db.backends.postgresql", "NAME": "postgres", **login}
    settings.configure(DATABASES={"default": database}, INSTALLED_APPS=["mailer.django"])
    django.setup()
    print(f"Median ms with the commit. Django {django.__version__}, load {os.getloadavg()[0]:.1f}.\n")
    print("| | INSERT | enqueue | Django's backend |\n|---|--:|--:|--:|")
    with psycopg.connect(url, autocommit=True) as connection:
        for name, (count, file, repeats) in CASES.items():
            times = {way: [] for way in (insert, client, backend)}
            for _ in range(repeats):
                for way, taken in times.items():  # In turn, so that other load falls on all alike.
                    start = time.perf_counter()
                    way(connection, count, file)
                    taken.append(1000 * (time.perf_counter() - start))
            print(f"| {name} |", *(f"{statistics.median(taken):.2f} |" for taken in times.values()))


if __name__ == "__main__":
    with Postgres() as postgres:
        main(postgres.url())
