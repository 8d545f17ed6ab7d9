"""Compiling with g++, into a cache that all processes share."""

import fcntl
import functools
import hashlib
import os
import subprocess
from pathlib import Path

NATIVE = Path(__file__).with_name("native")


def cached(key, suffix, make):
    """The path of the file for `key`. One process calls `make(path)`, and any others wait."""
    folder = Path(os.environ["HOST_CUDA_CACHE"])
    digest = hashlib.sha256(repr((key, _native_sources())).encode()).hexdigest()[:24]
    path = folder / f"{digest}{suffix}"
    if not path.exists():
        folder.mkdir(parents=True, exist_ok=True)
        with path.with_suffix(".lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not path.exists():
                make(partial := path.with_suffix(".partial"))
                partial.rename(path)
    return path


def compile_cpp(source, flags, output):
    """The source stays beside the output, where g++'s messages point."""
    (written := output.with_suffix(".cc")).write_text(source)
    command = ["g++", "-std=c++17", "-fPIC", "-pipe", f"-I{NATIVE}", *flags, written, "-o", output]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(f"g++ cannot compile {written}:\n{done.stderr[:4000]}")


def shared_library(source, *flags):
    make = functools.partial(compile_cpp, source, ["-shared", *flags])
    return cached((source, flags), ".so", make)


@functools.cache
def _native_sources():
    return hashlib.sha256(b"".join(map(Path.read_bytes, sorted(NATIVE.iterdir())))).hexdigest()
