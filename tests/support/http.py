"""Asks a worker's /metrics, /healthz and /readyz."""

import socket

import aiohttp
from prometheus_client.parser import text_string_to_metric_families


class Client:
    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.port = free.getsockname()[1]
        self.listen = f"127.0.0.1:{self.port}"

    async def get(self, path):
        try:
            async with aiohttp.request("GET", f"http://{self.listen}{path}") as response:
                return response.status, await response.text()
        except aiohttp.ClientConnectionError:
            return None, ""

    async def value(self, name, **labels):
        for family in text_string_to_metric_families((await self.get("/metrics"))[1]):
            for sample in family.samples:
                if sample.name == f"mailer_{name}" and labels.items() <= sample.labels.items():
                    return sample.value
