"""C functions that call Python ones.

ctypes' own callbacks would swallow an exception, where CuPy's callers expect one, and crash when a
destructor calls them after Python has ended.
"""

import ctypes
import functools
import inspect
import traceback
from typing import NamedTuple

from host_cuda import builds, faults

# The C types of a library's parameters, for use as annotations.
Int, Size, Pointer, UniqueId = "int", "size_t", "intptr_t", "UniqueId"

_OBJECT = "PyObject *"
_UNKNOWN_ERROR = 999


class Function(NamedTuple):
    """`call` gets as many of the C function's arguments as it has parameters for."""

    name: str
    result: str
    parameters: list[str]
    call: object


def load(library, functions):
    """Build and load a library of `functions`. Whoever opens one of that name then gets this."""
    source = '#include "bridge.h"\n' + "".join(map(_definition, functions))
    loaded = ctypes.CDLL(builds.shared_library(source, f"-Wl,-soname,{library}"))
    for function in functions:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(function.call))
        ctypes.py_object.in_dll(loaded, f"python_{function.name}").value = function.call
    return loaded


def load_with_statuses(library, namespace, prefix):
    """The same for a module's functions that start with `prefix`, in the style of NVIDIA's.

    Each returns a status, or None for success.
    """
    functions = []
    for name, call in namespace.items():
        if name.startswith(prefix) and inspect.isfunction(call):
            types = [each.annotation for each in inspect.signature(call).parameters.values()]
            functions.append(Function(name, "intptr_t", types, _with_status(call)))
    return load(library, functions)


def store(address, kind, *values):
    """Write a result, of a ctypes type, through a pointer."""
    (kind * len(values)).from_address(address)[:] = values


def store_text(address, text):
    ctypes.memmove(address, text.encode() + b"\0", len(text) + 1)


def _with_status(call):
    @functools.wraps(call)
    def guarded(*args):
        try:
            return call(*args) or 0
        except faults.Fault:
            return _UNKNOWN_ERROR
        except Exception:
            faults.report(traceback.format_exc())
            return _UNKNOWN_ERROR

    return guarded


def _definition(function):
    name, result, types, call = function
    types = [kind if kind == _OBJECT or "*" not in kind else Pointer for kind in types]
    result = _OBJECT if "*" in result else result
    parameters = ", ".join(f"{kind} a{i}" for i, kind in enumerate(types))
    passed = "".join(f", a{i}" for i in range(len(inspect.signature(call).parameters)))
    return f"""
        PyObject *python_{name};
        extern "C" {result} {name}({parameters}) {{
            return call_python<{result}>(python_{name}{passed});
        }}
    """
