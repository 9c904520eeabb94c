"""tls_name, tls_ciphers and the client's certificate."""

import ssl

import pytest
import trustme
from cryptography.hazmat.primitives.serialization import load_pem_private_key

from mailer import config
from mailer.errors import BadSetting
from mailer.smtp.connecting import Connector, NotConnected
from tests.support.certificates import as_pem, self_signed
from tests.support.relay import Relay
from tests.support.workers import environment

EACH = [{"tls_name": "mail.internal"}, {"tls_ciphers": "AES128-SHA"}, {"client_cert_file": "client.pem"}]


def load(url="smtp://127.0.0.1", **settings):
    given = {f"smtp_{name}": value for name, value in ({"url": url} | settings).items()}
    return config.load(environment({"database_url": "postgresql://"} | given)).relays["default"]


@pytest.mark.parametrize("tls", ["starttls", "implicit_tls"])
async def test_mail_goes_to_a_relay_that_needs_all_three(db, workers, ca, tmp_path, tls):
    context, file = self_signed(tmp_path, "mail.internal")
    context.maximum_version, context.verify_mode = ssl.TLSVersion.TLSv1_2, ssl.CERT_REQUIRED
    context.set_ciphers("AES128-SHA")
    ca.configure_trust(context)
    client = ca.issue_cert("shop.test")
    client.cert_chain_pems[0].write_to_path(tmp_path / "client.pem")
    client.private_key_pem.write_to_path(tmp_path / "client.key")
    await db.enqueue()

    async with Relay(**{tls: context}) as relay:
        await workers.drain(
            relay,
            smtp_ca_file=file,
            smtp_tls_name="mail.internal",
            smtp_tls_ciphers="AES128-SHA",
            smtp_client_cert_file=tmp_path / "client.pem",
            smtp_client_key_file=tmp_path / "client.key",
        )

    assert relay.copies == {"ann@example.com": 1}


async def test_the_client_certificate_is_read_at_each_connection(certificate, ca, ca_file, tmp_path):
    context, file = certificate(), tmp_path / "client.pem"
    context.verify_mode = ssl.CERT_REQUIRED
    ca.configure_trust(context)
    trustme.CA().issue_cert("shop.test").private_key_and_cert_chain_pem.write_to_path(file)
    async with Relay(starttls=context) as relay:
        connector = Connector("default", load(relay.url, ca_file=ca_file, client_cert_file=file))
        with pytest.raises(NotConnected):
            await connector.open()
        file.write_text("half written")
        with pytest.raises(NotConnected, match="no PEM certificate"):
            await connector.open()
        ca.issue_cert("shop.test").private_key_and_cert_chain_pem.write_to_path(file)
        conversation = await connector.open()
        assert relay.sessions[-1].encrypted
        conversation.wire.abort()


async def test_no_cipher_list_does_without_the_relays_certificate():
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.maximum_version = ssl.TLSVersion.TLSv1_2
    context.set_ciphers("aNULL:@SECLEVEL=0")
    async with Relay(starttls=context) as relay:
        with pytest.raises(NotConnected) as failure:
            await Connector("default", load(relay.url, tls_ciphers="ALL:aNULL:@SECLEVEL=0")).open()
    assert failure.value.cause == "TLS failed"


@pytest.mark.parametrize("setting", EACH, ids=lambda setting: next(iter(setting)))
def test_each_turns_starttls_on_and_cannot_go_with_off(setting):
    assert load(**setting).endpoint.tls == "starttls"
    with pytest.raises(BadSetting, match=f"{next(iter(setting))} needs TLS"):
        load(tls="off", **setting)


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        *(({"tls_name": name}, "tls_name must be") for name in (".a.test", "a b", "a.test:25", "a..test")),
        *(
            ({"tls_ciphers": value}, "TLS_CIPHERS: .* cipher list")
            for value in ("nonsense", "aNULL", "eNULL")
        ),
        ({"client_key_file": "key"}, "needs a client_cert_file"),
        ({"client_cert_file": "missing"}, "CLIENT_CERT_FILE: .* No such file"),
        ({"client_cert_file": "key"}, "CLIENT_CERT_FILE: .* no PEM certificate"),
        ({"client_cert_file": "cert"}, "CLIENT_CERT_FILE: .* no PEM private key; set client_key_file"),
        ({"client_cert_file": "cert", "client_key_file": "missing"}, "CLIENT_KEY_FILE: .* No such file"),
        ({"client_cert_file": "cert", "client_key_file": "cert"}, "CLIENT_KEY_FILE: .* no PEM private key"),
        ({"client_cert_file": "cert", "client_key_file": "other"}, "CLIENT_KEY_FILE: .* does not belong"),
        ({"client_cert_file": "cert", "client_key_file": "locked"}, "CLIENT_KEY_FILE: .* is encrypted"),
    ],
)
def test_a_bad_setting_is_named(ca, tmp_path, monkeypatch, settings, error):
    monkeypatch.chdir(tmp_path)
    client = ca.issue_cert("shop.test")
    client.cert_chain_pems[0].write_to_path("cert")
    client.private_key_pem.write_to_path("key")
    ca.private_key_pem.write_to_path("other")
    key = load_pem_private_key(client.private_key_pem.bytes(), None)
    (tmp_path / "locked").write_bytes(as_pem(key, b"passphrase"))

    with pytest.raises(BadSetting, match=error):
        Connector("default", load(**settings))
