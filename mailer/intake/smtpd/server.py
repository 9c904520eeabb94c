"""Listening, and stopping without cutting a message short."""

import asyncio
import contextlib
import logging
import socket
from collections.abc import AsyncIterator

import structlog

from mailer.errors import BadSetting, MailerError
from mailer.intake.smtpd.access import Access
from mailer.intake.smtpd.connection import Connection, Service
from mailer.intake.smtpd.group_commit import GroupCommit
from mailer.intake.smtpd.limits import Limits
from mailer.telemetry.privacy import gist_of

log = structlog.get_logger()


@contextlib.asynccontextmanager
async def serving(
    database_url: str, host: str, port: int, access: Access, limits: Limits, shutdown_seconds: float
) -> AsyncIterator[int]:
    """Gives the port. On the way out, messages that have begun get `shutdown_seconds` to finish."""
    logging.getLogger("mail.log").disabled = True  # aiosmtpd logs addresses and passwords there.
    with contextlib.closing(GroupCommit(database_url)) as commits:
        service = Service(commits, access, limits, socket.gethostname())
        with contextlib.closing(await _bind(service, host, port)) as server:
            # A name can stand for any address, so the sockets are judged, before they take a connection.
            bound = [each.getsockname() for each in server.sockets]
            service.requires_tls = access.requires_tls(address[0] for address in bound)
            await server.start_serving()
            warning = asyncio.create_task(_warn_if_unusable(commits))
            try:
                yield bound[0][1]
            finally:
                warning.cancel()
                server.close()
                await _finish(service, shutdown_seconds)


async def _bind(service: Service, host: str, port: int) -> asyncio.Server:
    loop = asyncio.get_running_loop()
    try:
        return await loop.create_server(lambda: Connection(service), host, port, start_serving=False)
    except OSError as error:
        raise BadSetting(f"cannot listen on {host}:{port}: {error.strerror}") from None


async def _warn_if_unusable(commits: GroupCommit) -> None:
    """So that a wrong URL shows at the start, and not only with the first message."""
    try:
        await commits.require_usable()
    except MailerError as error:
        log.warning("database_unavailable", error=gist_of(error))


async def _finish(service: Service, seconds: float) -> None:
    service.is_stopping = True
    log.info("smtpd_stopping", connections=len(service.connections))
    for connection in service.connections:
        connection.stop()
    if service.connections:
        _, unfinished = await asyncio.wait(service.connections.values(), timeout=seconds)
        if unfinished:
            log.warning("connections_cut", count=len(unfinished))
