"""A TCP connection to whichever of a host's addresses answers first."""

import asyncio
import socket

import aiohappyeyeballs

_HEAD_START_SECONDS = 0.25  # For each address over the next, as RFC 8305 §5 recommends.


async def dial(host: str, port: int, timeout: float) -> socket.socket:
    """Raises OSError. The timeout covers the look-up and all the addresses."""
    task = asyncio.current_task()
    assert task
    cancellations = task.cancelling()
    try:
        async with asyncio.timeout(timeout):
            addresses = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
            sock = await aiohappyeyeballs.start_connection(
                addresses, happy_eyeballs_delay=_HEAD_START_SECONDS, socket_factory=_new_socket
            )
    except TimeoutError:
        raise OSError(f"Timed out connecting to {host} on port {port}") from None
    except (OSError, RuntimeError) as error:  # aiohappyeyeballs passes on uvloop's RuntimeError.
        raise OSError(f"Error connecting to {host} on port {port}: {error}") from None
    if task.cancelling() > cancellations:  # aiohappyeyeballs swallows one that comes as it stops the losers.
        sock.close()
        raise asyncio.CancelledError
    return sock


def _new_socket(address: aiohappyeyeballs.AddrInfoType) -> socket.socket:
    sock = socket.socket(*address[:3])
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return sock
