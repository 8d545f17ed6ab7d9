"""A SEG-Y writer for tests, which shares no code with the package."""

import struct

import numpy as np
import pytest

TYPES = {2: "i4", 3: "i2", 5: "f4", 6: "f8", 8: "i1", 11: "u2"}
SHORT = {29, 69, 71, 89, 109, 169, 215}
UNSIGNED = {115, 117}


def ibm(values):
    fraction, exponent = np.frexp(np.abs(values).astype(np.float64))
    power = -(-exponent // 4)
    digits = np.round(np.ldexp(fraction, exponent - 4 * power + 24)).astype(np.uint32)
    words = (values < 0).astype(np.uint32) << 31 | (power + 64).astype(np.uint32) << 24 | digits
    return np.where(values == 0, 0, words)


@pytest.fixture
def segy(tmp_path):
    """Writes traces byte by byte. `fields` and `binary` are keyed by byte numbers."""

    def write(values, fields=(), binary=(), name="file.sgy", order=">", code=5, interval=10_000):
        values = np.asarray(values)
        values = values.reshape(-1, values.shape[-1])
        out = bytearray()
        if not name.lower().endswith(".su"):
            head = {3217: interval, 3221: values.shape[1], 3225: code, **dict(binary)}
            out += bytes(3600 + 3200 * head.pop("extended", 0))
            for at, value in head.items():
                kind = {3269: "i", 3273: "d", 3501: "B", 3505: "h"}.get(at, "H")
                struct.pack_into(order + kind, out, at - 1, value)
        columns = {115: values.shape[1], 117: interval, **dict(fields)}
        for number, trace in enumerate(values):
            header = bytearray(240)
            for at, column in columns.items():
                value = np.ravel(column)[number if np.ndim(column) else 0].item()
                kind = "h" if at in SHORT else "H" if at in UNSIGNED else "i"
                struct.pack_into(
                    order + ("f" if type(value) is float else kind), header, at - 1, value
                )
            stored = (
                ibm(trace).astype(order + "u4") if code == 1 else trace.astype(order + TYPES[code])
            )
            out += header + stored.tobytes()
        (path := tmp_path / name).write_bytes(out)
        return path

    return write
