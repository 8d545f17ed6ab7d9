"""Grid computations in plain Python, compiled and blocked in time, on Dask arrays."""

import os
from typing import TYPE_CHECKING

from hpcarrays.errors import HpcArraysError, Interrupted
from hpcarrays.exports import on_first_use

if TYPE_CHECKING:
    from hpcarrays.cluster.connect import connect
    from hpcarrays.cluster.tracing import trace
    from hpcarrays.graph.explain import explain
    from hpcarrays.graph.iterate import iterate
    from hpcarrays.graph.map_overlap import map_overlap
    from hpcarrays.graph.optimize import optimize
    from hpcarrays.layout.boundary import Fixed
    from hpcarrays.resident.handle import Block
    from hpcarrays.resident.run_blocks import run_blocks
    from hpcarrays.resident.simulation import Simulation
    from hpcarrays.resident.storage.checkpoint import Checkpoint
    from hpcarrays.resident.storage.snapshots import Snapshots
    from hpcarrays.sharing import access, schedule
    from hpcarrays.sharing.parallel_for import parallel_for
    from hpcarrays.stencils.field import Field
    from hpcarrays.stencils.stencil import Stencil, stencil
    from hpcarrays.tracing.recording import region
    from hpcarrays.tracing.trace import Trace
else:
    __getattr__, __dir__ = on_first_use(
        __name__,
        {
            "cluster.connect": ["connect"],
            "cluster.tracing": ["trace"],
            "graph.explain": ["explain"],
            "graph.iterate": ["iterate"],
            "graph.map_overlap": ["map_overlap"],
            "graph.optimize": ["optimize"],
            "layout.boundary": ["Fixed"],
            "resident.handle": ["Block"],
            "resident.run_blocks": ["run_blocks"],
            "resident.simulation": ["Simulation"],
            "resident.storage.checkpoint": ["Checkpoint"],
            "resident.storage.snapshots": ["Snapshots"],
            "sharing": ["access", "schedule"],
            "sharing.parallel_for": ["parallel_for"],
            "stencils.field": ["Field"],
            "stencils.stencil": ["Stencil", "stencil"],
            "tracing.recording": ["region"],
            "tracing.trace": ["Trace"],
        },
    )

__all__ = [
    "Block",
    "Checkpoint",
    "Field",
    "Fixed",
    "HpcArraysError",
    "Interrupted",
    "Simulation",
    "Snapshots",
    "Stencil",
    "Trace",
    "access",
    "connect",
    "explain",
    "iterate",
    "map_overlap",
    "optimize",
    "parallel_for",
    "region",
    "run_blocks",
    "schedule",
    "stencil",
    "trace",
]

if os.environ.get("HPCARRAYS_TRACE"):
    from hpcarrays.cluster.tracing import trace_if_asked

    trace_if_asked()
