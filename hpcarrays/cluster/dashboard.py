"""The page `hpcarrays` in Dask's dashboard."""

from __future__ import annotations

import contextlib
import math
import os
import socket
import sys
import warnings
from collections.abc import Mapping
from importlib import resources
from typing import Any

import jinja2
from distributed import Client, Scheduler, SchedulerPlugin
from tornado import web

from hpcarrays.cluster import private_files
from hpcarrays.cluster.allocation import is_in_slurm, launched_ranks
from hpcarrays.cluster.audience import others_can_read_stderr
from hpcarrays.cluster.client import ConnectedClient
from hpcarrays.cluster.credentials import LOOPBACK
from hpcarrays.cluster.gate import path_prefix
from hpcarrays.runtime.teams.gauges import METRIC
from hpcarrays.runtime.teams.worker import Hosting

PAGE = "hpcarrays"
_MOST_RUNS = 8
_MOST_ROWS = 32


def open_page(client: ConnectedClient) -> None:
    """Add it, and say where it is."""
    try:
        client.register_plugin(_Page())
        client.register_plugin(Hosting())
    except ImportError as error:
        warnings.warn(f"Install hpcarrays on the scheduler and workers: {error}", stacklevel=3)
        return
    host, port, client.path_prefix = Client.run_on_scheduler(client, _whereabouts)
    where = f"http://{LOOPBACK}:{port}{client.path_prefix}/{PAGE}"
    if client.path_prefix and others_can_read_stderr():
        path = private_files.write(f"{port}.link", f"{where}\n")
        client.remove_at_close(path)
        where = f"others may read this output, so its link is in {path or 'client.dashboard_link'}"
    print(f"Dashboard: {where}{_way_there(host, port)}", file=sys.stderr, flush=True)


def _way_there(host: str, port: int) -> str:
    """The tunnel, if the browser may be on another machine."""
    far = is_in_slurm() or "SSH_CONNECTION" in os.environ or host != socket.gethostname()
    if not (far or launched_ranks()):
        return ""
    user = f"{os.environ['USER']}@" if "USER" in os.environ else ""
    login = os.environ.get("SLURM_SUBMIT_HOST", host)
    jump = f"-J {user}{login} " * (login != host)
    tunnel = f"ssh -N -L {port}:{LOOPBACK}:{port} {jump}{user}{host}"
    return f" on {host}. From elsewhere, first run: {tunnel}"


def summarise(panels: Mapping[str, Any]) -> dict[str, Any]:
    """From each worker's last heartbeat, by its name. The newest runs that go on come first."""
    blocks: dict[str, list[dict[str, Any]]] = {}
    for worker, panel in panels.items():
        for block in panel["blocks"]:
            blocks.setdefault(block["run"], []).append(block | {"worker": worker})
    runs: list[dict[str, Any]] = []
    for found in blocks.values():
        # The block that waits least is the one that the others wait for.
        found.sort(key=lambda block: block["waiting"])
        shown = found[: _MOST_ROWS // 2] + found[_MOST_ROWS // 2 :][-_MOST_ROWS // 2 :]
        first = min(found, key=lambda block: block["rank"])
        rows = sorted(shown, key=lambda block: block["rank"])
        runs.append(first | {"done": _share_done(first), "count": len(found), "blocks": rows})
    runs.sort(key=lambda run: (run["state"] != "running", -run["started"]))
    lazy = [panel["lazy"] | {"worker": worker} for worker, panel in panels.items()]
    return {"runs": runs[:_MOST_RUNS], "lazy": [w for w in lazy if w["seconds"]][:_MOST_ROWS]}


def _share_done(block: Mapping[str, Any]) -> float | None:
    """A solve's is in the residual's decades."""
    if block["last"]:
        return float(block["step"] / block["last"])
    if block["state"] == "finished":
        return 1.0
    if block["residual"] and 0 < (block["tolerance"] or 0) < 1:
        return min(max(math.log(block["residual"]) / math.log(block["tolerance"]), 0), 1)
    return None


def _whereabouts(dask_scheduler: Any) -> tuple[str, int, str]:
    return socket.gethostname(), dask_scheduler.http_server.port, path_prefix(dask_scheduler)


class _Page(SchedulerPlugin):
    name = "hpcarrays-page"
    idempotent = True

    async def start(self, scheduler: Scheduler) -> None:
        server, menu = scheduler.http_application, {"pages": ["info"]}
        # Bokeh's pages, if there are any, share one set of variables for their menu.
        with contextlib.suppress(AttributeError, IndexError, KeyError):
            contexts = server.applications[0].applications
            menu = next(iter(contexts.values())).application.handlers[0]._func.args[1]
        menu["pages"].append(PAGE)
        folders = [
            resources.files(name) / "templates" for name in (__package__, "distributed.http")
        ]
        pages = jinja2.Environment(loader=jinja2.FileSystemLoader(list(map(str, folders))))
        text = pages.get_template("runs.html").render(menu)

        class Page(web.RequestHandler):
            def get(self) -> None:
                self.write(text)

        class Figures(web.RequestHandler):
            def get(self) -> None:
                workers = scheduler.workers.values()
                panels = {str(w.name): w.metrics[METRIC] for w in workers if METRIC in w.metrics}
                self.write(summarise(panels))

        server.add_handlers(".*", [(f"/{PAGE}", Page), (rf"/{PAGE}\.json", Figures)])
