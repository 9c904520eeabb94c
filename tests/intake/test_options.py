from datetime import UTC, datetime

import pytest

from mailer.intake.options import take_options
from mailer.message import BadMessage


def test_the_headers_set_columns_and_leave_the_message():
    raw = (
        b"x-mailer-queue:  billing \r\nSubject: Hi\r\nX-Mailer-Tag: =?utf-8?q?caf=C3=A9?=\r\n"
        b"X-Mailer-Idempotency-Key:\r\n invoice-1\r\nX-Mailer: PHP\r\nX-Mailer-Priority: -5\r\n"
        b"X-Mailer-Expires: 2040-01-31 14:30:00+00:00\r\n\r\nX-Mailer-Tag: body\r\n"
    )
    assert take_options(raw) == {
        "queue": "billing",
        "tag": "café",
        "idempotency_key": "invoice-1",
        "priority": -5,
        "expires_at": datetime(2040, 1, 31, 14, 30, tzinfo=UTC),
        "raw": b"Subject: Hi\r\nX-Mailer: PHP\r\n\r\nX-Mailer-Tag: body\r\n",
    }


@pytest.mark.parametrize("line", [b"X-Mailer-Priority: high", b"X-Mailer-Expires: soon", b"X-Mailer-Tag: b"])
def test_a_bad_value_names_its_header(line):
    with pytest.raises(BadMessage, match=line.partition(b":")[0].decode()):
        take_options(b"X-Mailer-Tag: a\n" + line + b"\n\nHello")


@pytest.mark.parametrize("typed", ["Tue, 31 Jan 2040 15:30:00 +0100", "2040-01-31 14:30 UTC"])
def test_an_expiry_may_be_written_as_a_date_header_is(typed):
    columns = take_options(f"X-Mailer-Expires: {typed}\n\nHello".encode())
    assert columns["expires_at"] == datetime(2040, 1, 31, 14, 30, tzinfo=UTC)
