"""How much work an element of each of a program's arrays is, which decides what is stored."""

from __future__ import annotations

from collections import Counter

from hpcarrays.ir.arithmetic import TRANSCENDENTAL
from hpcarrays.ir.array_graph import ArrayGraph, Assign, Cast, Elementwise, Reduction, Roll, View

DIVISION = 8
"""In additions. A constant that costs as much is worked out once, and kept."""

_FUNCTION, _MOST = 40, 10_000
_MANY = 5
_STORE, _STORE_TO_MEMORY = 4, 150  # and one more for each load


def costs_of(graph: ArrayGraph, are_shared_stored: bool) -> list[int]:
    """Roughly the additions for one element of each node, with all that it needs.

    If those `are_shared_stored`, a node that many others use counts as one load for them.
    """
    costs, nodes, varies = list[int](), graph.nodes, graph.varies
    users = Counter(arg for node in nodes for arg in set(node.args))
    for number, (operation, args, *_) in enumerate(nodes):
        inner = [arg for arg in set(args) if varies[arg] == varies[number] and nodes[arg].size > 1]
        is_kept = are_shared_stored and varies[number] and isinstance(operation, Elementwise)
        own = sum(1 if is_kept and users[arg] >= _MANY else costs[arg] for arg in inner)
        if isinstance(operation, Elementwise):
            name = operation.function.__name__
            # A division by one number is a multiplication.
            is_slow = name in ("divide", "sqrt") and nodes[args[-1]].size > 1
            own += _FUNCTION if name in TRANSCENDENTAL else DIVISION if is_slow else 1
        elif isinstance(operation, Reduction):
            own = (own + 1) * (nodes[args[0]].size // nodes[number].size)
        elif isinstance(operation, Roll):
            own = costs[args[0]]
        elif not isinstance(operation, View | Cast):
            own = 0
        costs.append(min(own, _MOST))
    return costs


def store_cost(graph: ArrayGraph) -> int:
    """That of storing an element. Steps that don't build on each other come in ones, not rounds.

    What they store would then go out to memory, and not stay in the cache for the next step.
    """
    changing = {graph.starts[argument] for argument in graph.results}
    for number, (operation, args, *_) in enumerate(graph.nodes):
        if not changing.isdisjoint(args[isinstance(operation, Assign) :]):
            return _STORE
        if isinstance(operation, Assign) and args[0] in changing:
            changing.add(number)
    return _STORE_TO_MEMORY


def is_worth_storing(cost: int, uses: int, store: int) -> bool:
    return (uses - 1) * cost > store + uses
