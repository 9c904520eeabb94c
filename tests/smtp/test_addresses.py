"""A relay whose name has several addresses, on the worker's event loop and on that of `mailer check`."""

import asyncio
import contextlib
import itertools
import socket

import pytest
import uvloop

from mailer import config
from mailer.cli import advice
from mailer.smtp.connecting import Connector, NotConnected
from mailer.smtp.dialling import dial
from tests.support.relay import Relay
from tests.support.waiting import eventually

NAME = "relay.test"


@pytest.fixture(params=[uvloop.Loop, asyncio.SelectorEventLoop], ids=["uvloop", "asyncio"])
def run(request):
    """Runs a coroutine on a loop that looks NAME up in `run.addresses`."""

    class Loop(request.param):
        async def getaddrinfo(self, host, port, **options):
            if host != NAME:
                return await super().getaddrinfo(host, port, **options)
            if not run.addresses:
                raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")
            return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", address) for address in run.addresses]

    def run(coroutine):
        with asyncio.Runner(loop_factory=Loop) as runner:
            return runner.run(coroutine)

    run.addresses = []
    return run


@pytest.fixture
def silent():
    """An address that drops packets: a listener whose backlog is full."""
    with contextlib.ExitStack() as sockets:
        address = sockets.enter_context(socket.create_server(("127.0.0.1", 0), backlog=0)).getsockname()
        with pytest.raises(TimeoutError):
            for _ in range(20):
                sockets.enter_context(socket.create_connection(address, timeout=0.2))
        yield address


@pytest.fixture
def closed():
    with socket.socket() as sock:
        sock.bind(("127.0.0.1", 0))
        yield sock.getsockname()


@pytest.fixture
def dialled(monkeypatch):
    """Every socket that is made to connect. Holding them keeps the garbage collector from closing any."""
    sockets, connect = [], socket.socket.connect
    monkeypatch.setattr(socket.socket, "connect", lambda sock, to: (sockets.append(sock), connect(sock, to)))
    return sockets


def still_open(sockets):
    return [sock for sock in sockets if sock.fileno() != -1]


def settings(scheme="smtp", **others):
    return config.Relay(url=f"{scheme}://{NAME}:2525", helo_name="shop.test", **others)


@pytest.mark.parametrize("first", ["silent", "closed"])
@pytest.mark.parametrize("tls", ["starttls", "implicit_tls"])
def test_the_second_address_is_used(run, request, certificate, ca_file, first, tls):
    dead = request.getfixturevalue(first)
    dialled = request.getfixturevalue("dialled")
    # Far beyond the test's own limit, so waiting for the first address would fail it.
    given = settings("smtp" if tls == "starttls" else "smtps", ca_file=str(ca_file), timeout_seconds=3600)

    async def scene():
        async with Relay(**{tls: certificate(NAME)}) as relay:
            run.addresses = [dead, ("127.0.0.1", relay.port)]
            conversation = await Connector("default", given).open()
            assert relay.sessions[0].encrypted
            assert still_open(dialled) == [dialled[1]]
            assert dialled[1].getsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY)
            conversation.wire.abort()
            await eventually(lambda: still_open(dialled), [])

    run(scene())


@pytest.mark.parametrize(
    ("kinds", "detail", "fix"),
    [
        (["silent", "silent"], "Timed out connecting to relay.test on port 2525", "any firewall"),
        (["closed", "closed"], "Error connecting to relay.test on port 2525", "any firewall"),
        ([], "Name or service not known", "Check the host name"),
    ],
)
def test_no_address_answers(run, request, kinds, detail, fix):
    run.addresses = [request.getfixturevalue(kind) for kind in kinds]
    dialled = request.getfixturevalue("dialled")
    given = settings(timeout_seconds=0.5)

    with pytest.raises(NotConnected, match=detail) as failure:
        run(Connector("default", given).open())

    assert failure.value.cause == "cannot connect"
    assert fix in advice.for_relay("default", given, failure.value)
    assert still_open(dialled) == []


@pytest.mark.parametrize("tls", ["starttls", "implicit_tls"])
def test_a_cancellation_at_any_step_leaves_no_socket(
    run, silent, dialled, certificate, ca_file, monkeypatch, tls
):
    monkeypatch.setattr("mailer.smtp.dialling._HEAD_START_SECONDS", 1e-6)
    connector = Connector("default", settings("smtp" if tls == "starttls" else "smtps", ca_file=str(ca_file)))

    async def scene():
        async with Relay(**{tls: certificate(NAME)}) as relay:
            run.addresses = [silent, ("127.0.0.1", relay.port)]
            steps, finished = 0, False
            while not finished:
                opening = asyncio.create_task(connector.open())
                for _ in range(steps := steps + 1):
                    await asyncio.sleep(0)
                finished = not opening.cancel()
                with contextlib.suppress(asyncio.CancelledError):
                    (await opening).wire.abort()
                await eventually(lambda: still_open(dialled), [])
            assert steps > 5

    run(scene())


def test_no_cancellation_is_lost_in_the_race(run, silent, monkeypatch):
    monkeypatch.setattr("mailer.smtp.dialling._HEAD_START_SECONDS", 1e-6)

    async def scene():
        async with Relay() as relay:
            run.addresses = [silent, ("127.0.0.1", relay.port)]
            for steps in itertools.count():
                dialling = asyncio.create_task(dial(NAME, 2525, 3600))
                for _ in range(steps):
                    await asyncio.sleep(0)
                if not dialling.cancel():
                    return dialling.result().close()
                with pytest.raises(asyncio.CancelledError):
                    await dialling

    run(scene())
