"""Certificates that trustme does not make, and a relay that sends TLS alerts."""

import contextlib
import socketserver
import ssl
import threading
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import rsa


def self_signed(directory, name, bits=2048):
    """A server's context with an RSA key, and the file of its certificate."""
    key = rsa.generate_private_key(65537, bits)
    subject = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, name)])
    now, day = datetime.now(UTC), timedelta(days=1)
    builder = x509.CertificateBuilder(subject, subject, key.public_key(), 1, now - day, now + day)
    builder = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(name)]), critical=False)
    cert_file, key_file = directory / f"{name}.pem", directory / f"{name}.key"
    cert_file.write_bytes(builder.sign(key, hashes.SHA256()).public_bytes(serialization.Encoding.PEM))
    key_file.write_bytes(as_pem(key))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_ciphers("DEFAULT:@SECLEVEL=1")
    context.load_cert_chain(cert_file, key_file)
    return context, cert_file


def as_pem(key, passphrase=None):
    lock = serialization.BestAvailableEncryption(passphrase) if passphrase else serialization.NoEncryption()
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock)


class AlertingRelay:
    """It only greets. Unlike asyncio's servers, it says why a handshake fails."""

    def __init__(self, *, starttls=None, implicit_tls=None):
        self._starttls, self._implicit_tls = starttls, implicit_tls

    def _serve(self, sock, *_):
        with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
            sock.settimeout(20)
            if self._implicit_tls:
                sock = stack.enter_context(self._implicit_tls.wrap_socket(sock, server_side=True))
            sock.sendall(b"220 relay.test\r\n")
            while line := sock.recv(1024):
                if line.startswith(b"STARTTLS"):
                    sock.sendall(b"220 Go ahead\r\n")
                    sock = stack.enter_context(self._starttls.wrap_socket(sock, server_side=True))
                else:
                    sock.sendall(b"250-relay.test\r\n250 STARTTLS\r\n" if b"EHLO" in line else b"221 Bye\r\n")

    async def __aenter__(self):
        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), self._serve)
        self.url = f"{'smtps' if self._implicit_tls else 'smtp'}://127.0.0.1:{self._server.server_address[1]}"
        threading.Thread(target=self._server.serve_forever, args=[0.01]).start()
        return self

    async def __aexit__(self, *_):
        self._server.shutdown()
        self._server.server_close()
