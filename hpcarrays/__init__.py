"""Grid computations in plain Python, compiled and blocked in time, on Dask arrays."""

from hpcarrays.cluster.connect import connect
from hpcarrays.cluster.tracing import trace, trace_if_asked
from hpcarrays.errors import HpcArraysError, Interrupted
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
from hpcarrays.stencils.stencil import Stencil, stencil
from hpcarrays.tracing.recording import region
from hpcarrays.tracing.trace import Trace

__all__ = [
    "Block",
    "Checkpoint",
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

trace_if_asked()
