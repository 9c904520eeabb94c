"""`mailer check` names the setting that a relay's TLS needs, and passes once it is set."""

import re
import ssl

import pytest

from tests.cli.test_check import LOGIN, failure
from tests.support.certificates import AlertingRelay, self_signed
from tests.support.relay import Relay

OLD_CIPHER = "AES128-SHA"


@pytest.fixture(params=["starttls", "implicit_tls"])
def tls(request):
    return request.param


@pytest.fixture(params=[Relay, AlertingRelay], ids=["hangs up", "alerts"])
def serve(request, tls):
    return lambda context: request.param(**{tls: context})


@pytest.fixture(params=["TLSv1_2", "TLSv1_3"])
def version(request):
    return ssl.TLSVersion[request.param]


@pytest.fixture
def check(mailer):
    return lambda relay, **settings: mailer("check", "--json", smtp_url=relay.url, **settings)


def only(context, ciphers):
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers(ciphers)
    return context


def ask_for_certificate(context, ca):
    context.verify_mode = ssl.CERT_REQUIRED
    ca.configure_trust(context)


def suggested(advice):
    return re.search(r"set MAILER_SMTP_TLS_CIPHERS to (\S+)", advice)[1]


async def test_a_self_signed_certificate_for_another_name(check, serve, version, tmp_path):
    context, file = self_signed(tmp_path, "mail.internal")
    context.maximum_version = version
    async with serve(context) as relay:
        assert "self-signed" in failure(await check(relay, smtp_tls_name="mail.internal"))
        for name in (None, "other.internal"):
            advice = failure(await check(relay, smtp_ca_file=file, smtp_tls_name=name))
            assert "another name: set MAILER_SMTP_TLS_NAME" in advice
        assert (await check(relay, smtp_ca_file=file, smtp_tls_name="mail.internal")).exit_code == 0


async def test_a_client_certificate_is_required(check, serve, version, certificate, ca, ca_file, tmp_path):
    context = certificate()
    context.maximum_version = version
    ask_for_certificate(context, ca)
    ca.issue_cert("shop.test").private_key_and_cert_chain_pem.write_to_path(tmp_path / "good.pem")
    _, stranger = self_signed(tmp_path, "stranger")
    async with serve(context) as relay:
        missing = failure(await check(relay, smtp_ca_file=ca_file))
        files = {"smtp_client_cert_file": stranger, "smtp_client_key_file": stranger.with_suffix(".key")}
        refused = failure(await check(relay, smtp_ca_file=ca_file, **files))
        good = await check(relay, smtp_ca_file=ca_file, smtp_client_cert_file=tmp_path / "good.pem")
    assert "a client certificate: set MAILER_SMTP_CLIENT_CERT_FILE" in missing
    assert "the client certificate: check that MAILER_SMTP_CLIENT_CERT_FILE" in refused
    assert "CIPHERS" not in missing + refused
    assert good.exit_code == 0


@pytest.mark.parametrize(("bits", "value"), [(2048, OLD_CIPHER), (1024, "ALL:@SECLEVEL=1")])
async def test_old_ciphers_only(check, serve, tmp_path, bits, value):
    context, file = self_signed(tmp_path, "mail.internal", bits)
    trust = {"smtp_ca_file": file, "smtp_tls_name": "mail.internal"}
    async with serve(only(context, OLD_CIPHER)) as relay:
        advice = failure(await check(relay, **trust))
        assert (await check(relay, smtp_tls_ciphers=suggested(advice), **trust)).exit_code == 0
    assert suggested(advice) == value
    assert "only older ciphers" in advice
    assert "CLIENT_CERT" not in advice


async def test_a_short_key_needs_a_lower_security_level(check, tls, version, tmp_path):
    context, file = self_signed(tmp_path, "mail.internal", 1024)
    only(context, "ECDHE-RSA-AES128-GCM-SHA256").maximum_version = version
    trust = {"smtp_ca_file": file, "smtp_tls_name": "mail.internal"}
    async with Relay(**{tls: context}) as relay:
        value = suggested(failure(await check(relay, **trust)))
        assert value.endswith(":@SECLEVEL=1")
        assert (await check(relay, smtp_tls_ciphers=value, **trust)).exit_code == 0


async def test_old_ciphers_and_a_client_certificate_are_both_named(check, serve, ca, tmp_path):
    context, file = self_signed(tmp_path, "mail.internal")
    ask_for_certificate(context, ca)
    async with serve(only(context, OLD_CIPHER)) as relay:
        advice = failure(await check(relay, smtp_ca_file=file, smtp_tls_name="mail.internal"))
    assert suggested(advice) == OLD_CIPHER
    assert "set MAILER_SMTP_CLIENT_CERT_FILE" in advice


@pytest.mark.parametrize("trusted", [True, False])
async def test_the_second_handshake_verifies_and_does_not_log_in(check, tmp_path, trusted):
    context, file = self_signed(tmp_path, "mail.internal")
    async with Relay(starttls=only(context, OLD_CIPHER), users={"shop": "hunter2"}) as relay:
        result = await check(
            relay, smtp_ca_file=(trusted and file) or None, smtp_tls_name="mail.internal", **LOGIN
        )
    assert suggested(failure(result)) == (OLD_CIPHER if trusted else "ALL")
    _, second = relay.sessions
    assert [line.split()[0] for line in second.commands[2:]] == (["EHLO", "QUIT"] if trusted else [])
    assert relay.logins == []


@pytest.mark.filterwarnings("ignore:ssl.TLSVersion")
async def test_no_cipher_list_allows_tls_1_1(check, serve, tmp_path):
    context, file = self_signed(tmp_path, "mail.internal")
    context.set_ciphers("ALL:@SECLEVEL=0")
    context.minimum_version = context.maximum_version = ssl.TLSVersion.TLSv1_1
    trust = {"smtp_ca_file": file, "smtp_tls_name": "mail.internal"}
    async with serve(context) as relay:
        assert "TLS 1.2 or later" in failure(await check(relay, smtp_tls_ciphers="ALL:@SECLEVEL=0", **trust))


async def test_a_reply_that_asks_for_a_client_certificate(check, certificate, ca_file):
    async with Relay(starttls=certificate()) as relay:
        relay.on("ehlo", "421 4.7.1 Error: No client certificate presented", when=lambda s: s.encrypted)
        assert "set MAILER_SMTP_CLIENT_CERT_FILE" in failure(await check(relay, smtp_ca_file=ca_file))


async def test_a_refusal_over_tls_is_not_blamed_on_tls(check, certificate, ca_file):
    async with Relay(implicit_tls=certificate()) as relay:
        relay.on("connect", "554 5.7.1 Not you")
        assert "Not you The relay turns this machine away" in failure(
            await check(relay, smtp_ca_file=ca_file)
        )
    assert len(relay.sessions) == 1
