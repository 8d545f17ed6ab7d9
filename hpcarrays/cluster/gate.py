"""Closes a scheduler's or a worker's HTTP port to requests whose path lacks the cluster's secret.

This is a Dask preload, so it acts as the server starts, and again in a worker that is restarted.
The secret is the path's first part, as in /SECRET/status. A cookie would not do, since a browser
sends that to every port of a host, and so to other users' servers.
"""

from __future__ import annotations

import hmac
import secrets
from pathlib import Path
from typing import Literal, NotRequired, TypedDict

import dask
from distributed import Scheduler, Worker
from tornado import httputil, web

_REFUSAL = "Use the link that hpcarrays printed, or client.dashboard_link.\n"


def dask_setup(server: Scheduler | Worker) -> None:
    """Put the gate in front of the server's pages. Dask calls this for each preload."""
    if path_prefix(server):
        return  # The user's settings name this module too. A second gate would let nobody in.
    # Every request is routed here first, those for Bokeh's pages and websockets too.
    server.http_application.find_handler = _Gate(server)  # type: ignore[method-assign]


class Preloads(TypedDict):
    """The keyword arguments that give a scheduler or a worker its preloads."""

    preload: list[str]
    preload_argv: NotRequired[list[list[str]]]


def preloads(role: Literal["scheduler", "worker"]) -> Preloads:
    """This module, and then the preloads that the user's settings name for that role."""
    theirs = dask.config.get(f"distributed.{role}.preload")
    options = Preloads(preload=[__name__, *([theirs] if isinstance(theirs, str) else theirs)])
    arguments = dask.config.get(f"distributed.{role}.preload-argv")
    if arguments and not isinstance(arguments[0], str):  # There is a list for each preload.
        options["preload_argv"] = [[], *arguments]
    return options


def path_prefix(server: Scheduler | Worker) -> str:
    """What the server's paths must start with. That is nothing, if it has no gate."""
    gate = server.http_application.find_handler
    return gate.prefix if isinstance(gate, _Gate) else ""


class _Gate:
    """Routes the requests whose path starts with the secret, and refuses all others."""

    def __init__(self, server: Scheduler | Worker) -> None:
        self.prefix = f"/{_secret(server)}"
        self._route = server.http_application.find_handler
        # What it refuses isn't logged, since a mistyped link holds most of the secret.
        self._own = web.Application(log_function=lambda handler: None)

    def __call__(
        self, request: httputil.HTTPServerRequest, **options: object
    ) -> httputil.HTTPMessageDelegate:
        given, rest = request.path[: len(self.prefix)], request.path[len(self.prefix) :]
        if not hmac.compare_digest(given.encode(), self.prefix.encode()):
            return self._own.get_handler_delegate(request, _Refusal)
        if rest in ("", "/"):  # Dask's own redirection would drop the secret.
            home = {"url": f"{self.prefix}/status", "permanent": False}
            return self._own.get_handler_delegate(request, web.RedirectHandler, home)
        # Dask's pages link to each other by relative paths, so they need not know of it.
        request.path, request.uri = rest, (request.uri or "").removeprefix(self.prefix)
        found: httputil.HTTPMessageDelegate = self._route(request, **options)
        return found


class _Refusal(web.RequestHandler):
    """Answers 403, and says where to find the link."""

    def prepare(self) -> None:
        self.set_status(403)
        self.finish(_REFUSAL)


def _secret(server: Scheduler | Worker) -> str:
    """Derive the secret from the cluster's key, so that it is never passed around.

    The key cannot be worked out from it.
    """
    role = "scheduler" if isinstance(server, Scheduler) else "worker"
    key = server.security.get_tls_config_for_role(role)["key"] or f"{secrets.token_hex()}\n"
    text = key if "\n" in key else Path(key).read_text()  # Dask takes a key or its file's name.
    return hmac.new(text.encode(), b"dashboard", "sha256").hexdigest()[:32]
