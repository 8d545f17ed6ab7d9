"""Trying each port of a test's own cluster without its credentials."""

import asyncio
import http.client
import urllib.error
import urllib.request
from urllib.parse import urlsplit

import pytest
from distributed import Security
from distributed.core import rpc

from hpcarrays.cluster.credentials import new_credentials

PAGES = ("", "status", "health", "metrics", "sitemap.json", "json/identity.json", "hpcarrays.json")
PAGES += ("info/main/logs.html", "statics/css/base.css", "static/js/bokeh.min.js", "no-such-page")


def get(url):
    """The status and the body, after any redirection."""
    try:
        with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as answer:
            return answer.status, answer.read()
    except urllib.error.HTTPError as error:
        return error.code, error.read()


def opens_websocket(url):
    headers = {"Connection": "Upgrade", "Upgrade": "websocket", "Sec-WebSocket-Version": "13"}
    connection = http.client.HTTPConnection(urlsplit(url).netloc)
    connection.request("GET", urlsplit(url).path, None, headers | {"Sec-WebSocket-Key": "A" * 24})
    status = connection.getresponse().status
    connection.close()
    return status == 101


def assert_shut(client):
    """Returns how many of Dask's own ports it tried, and how many HTTP ports."""
    scheduler = client.scheduler_info(n_workers=-1)
    workers = scheduler["workers"]
    nannies = [worker["nanny"] for worker in workers.values() if worker["nanny"]]
    addresses = [scheduler["address"], *workers, *nannies]
    for address in addresses:
        asyncio.run(_assert_needs_the_key(address, client.security))
    ports = [server["services"]["dashboard"] for server in (scheduler, *workers.values())]
    for root in (f"http://127.0.0.1:{port}" for port in ports):
        assert get(f"{root}{client.path_prefix}/health") == (200, b"ok")
        for prefix in ("", client.path_prefix[:-1], client.path_prefix[:-1] + "x"):
            ((status, body),) = {get(f"{root}{prefix}/{page}") for page in PAGES}
            assert status == 403
            assert body.startswith(b"Use the link")
        assert not any(opens_websocket(f"{root}/{page}") for page in ("eventstream", "status/ws"))
    return len(addresses), len(ports)


async def _assert_needs_the_key(address, security):
    async def ask(place, credentials):
        arguments = credentials.get_connection_args("client")
        async with rpc(place, connection_args=arguments, timeout=timeout) as server:
            return await server.identity()

    timeout = 60
    assert await ask(address, security)
    # They trust the cluster, so it is the cluster that refuses them.
    others, timeout = (new_credentials(), Security.temporary()), 0.3
    for other in others:
        other.tls_ca_file = security.tls_ca_file
    tries = [(address.replace("tls", "tcp"), Security()), *((address, other) for other in others)]
    for place, credentials in tries:
        with pytest.raises(OSError):  # noqa: PT011
            await ask(place, credentials)
