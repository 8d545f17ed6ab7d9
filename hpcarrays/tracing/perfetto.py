"""The JSON that Perfetto opens. It is also how a trace is kept, so all of a record is in it."""

from __future__ import annotations

import datetime
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from dask.utils import format_bytes

from hpcarrays.errors import BadValueError, MissingFileError, StorageError, TooLargeError
from hpcarrays.tracing.kinds import INSTANTS
from hpcarrays.tracing.record import Member, Record, table

FORMAT = 1

_LARGEST = 2**31  # bytes; reading takes ten times that in memory
_ARGUMENTS = {"cells": 0, "bytes": 0, "backend": "", "peer": "", "message": 0}


def perfetto_lines(record: Record) -> Iterator[str]:
    about = {
        "format": FORMAT,
        "started": record.started,
        "nanoseconds": record.length,
        "notes": record.notes,
        "workers": [member._asdict() for member in record.members],
    }
    yield f'{{"metadata": {json.dumps({"hpcarrays": about})},'
    yield '"displayTimeUnit": "ns", "traceEvents": ['
    for number, entry in enumerate(_entries(record)):
        yield "," * bool(number) + json.dumps(entry, separators=(",", ":"))
    yield "]}"


def _entries(record: Record) -> Iterator[dict[str, Any]]:
    processes = {member.name: pid for pid, member in enumerate(record.members, 1)}
    for name, pid in processes.items():
        yield {"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}
    places = {}
    # Perfetto takes a thread with a process's number for that process's main thread.
    for tid, (member, row, _) in enumerate(record.rows(), len(processes) + 1):
        place = places[member.name, row] = {"pid": processes[member.name], "tid": tid}
        yield {"ph": "M", "name": "thread_name", **place, "args": {"name": row}}
    for worker, row, kind, name, begin, end, *rest in record.events.itertuples(False, None):
        arguments = {key: value for key, value in zip(_ARGUMENTS, rest, strict=True) if value}
        shared = {"cat": kind, "name": name, **places[worker, row], "ts": begin / 1e3}
        if kind not in INSTANTS:
            yield {"ph": "X", **shared, "dur": (end - begin) / 1e3, "args": arguments}
            continue
        if number := arguments.get("message"):
            end_of = {"ph": "s"} if kind == "send" else {"ph": "f", "bp": "e"}
            yield {**end_of, **shared, "cat": "message", "id": number}
        yield {"ph": "i", "s": "t", **shared, "args": arguments}


def read_perfetto(path: Path) -> Record:
    if path.suffix.lower() in (".prv", ".pcf", ".row"):
        if not path.with_suffix(".json").is_file():
            raise BadValueError(
                f"{path} is for Paraver, and has no .json beside it. Keep one with to_perfetto."
            )
        path = path.with_suffix(".json")
    if not path.is_file():
        raise MissingFileError(f"There is no file {path}.")
    if (size := path.stat().st_size) > _LARGEST:
        raise TooLargeError(
            f"{path} has {format_bytes(size)}, past the limit of 2 GiB for a trace."
        )
    try:
        content = json.loads(path.read_bytes())
        about = content["metadata"]["hpcarrays"]
        if (version := about["format"]) == FORMAT:
            return _record(about, content["traceEvents"])
    except OSError as error:
        raise StorageError(f"{path} cannot be read: {error}") from None
    except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
        raise BadValueError(f"{path} is not a whole trace of hpcarrays ({error!r}).") from None
    raise BadValueError(f"{path} is a trace of format {version!r}. Upgrade hpcarrays to read it.")


def _record(about: Any, entries: Any) -> Record:
    members = [Member(**member) for member in about["workers"]]
    places = {
        entry["tid"]: (members[entry["pid"] - 1].name, entry["args"]["name"])
        for entry in entries
        if (entry["ph"], entry["name"]) == ("M", "thread_name")
    }
    rows, length = [], int(about["nanoseconds"])
    for entry in entries:
        if entry["ph"] in ("X", "i"):
            begin = round(entry["ts"] * 1e3)
            end = begin + round(entry.get("dur", 0) * 1e3)
            if not 0 <= begin <= end <= length:
                raise ValueError(f"an event at {entry['ts']} µs is outside it")
            rest = (entry["args"].get(*pair) for pair in _ARGUMENTS.items())
            rows.append(
                (*places[entry["tid"]], entry["cat"], str(entry["name"]), begin, end, *rest)
            )
    started = datetime.datetime.fromisoformat(about["started"]).isoformat()
    return Record(table(rows), members, length, started, list(map(str, about["notes"])))
