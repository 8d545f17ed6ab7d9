"""Five kernels for `parallel_for`, in NumPy and in OpenCL, each with its answer from NumPy.

They make no large temporary arrays in their loops, for which Dask's workers would map new pages.
"""

import functools
from typing import Any, NamedTuple

import numpy as np

from hpcarrays import access

SOURCE = """
kernel void sum(global const float *a, global const float *b, global float *out) {
    const long i = get_global_id(0);
    out[i] = a[i] + b[i];
}
/* Four rows of 64 columns. The last rows of a packet may be computed twice. */
kernel void product(global const float *a, global const float *b, global float *out,
                    int rows, int n) {
    const int first = 4 * get_global_id(0), column = 64 * get_global_id(1);
    float16 sums[4][4] = {{0}};
    for (int k = 0; k < n; k++)
        #pragma unroll
        for (int r = 0; r < 4; r++)
            #pragma unroll
            for (int c = 0; c < 4; c++)
                sums[r][c] += a[min(first + r, rows - 1) * n + k] * vload16(c, b + k * n + column);
    for (int r = 0; r < 4; r++)
        for (int c = 0; c < 4; c++)
            vstore16(sums[r][c], c, out + min(first + r, rows - 1) * n + column);
}
kernel void bodies(global const float *own, global const float *all, global float *out, int n) {
    const int i = get_global_id(0);
    const float3 here = vload3(0, own + 7 * i);
    float3 pull = 0;
    for (int j = 0; j < n; j++) {
        const float3 apart = vload3(0, all + 7 * j) - here;
        const float square = dot(apart, apart) + 0.01f;
        pull += apart * (all[7 * j + 6] / (square * sqrt(square)));
    }
    const float3 speed = vload3(1, own + 7 * i) + 0.1f * pull;
    vstore3(here + 0.1f * speed, 0, out + 7 * i);
    vstore3(speed, 1, out + 7 * i);
    out[7 * i + 6] = own[7 * i + 6];
}
kernel void gaussian(global const uchar4 *part, global uchar4 *out) {
    const int x = get_global_id(0), y = get_global_id(1), width = get_global_size(0);
    const int taps[] = {1, 4, 6, 4, 1};
    int4 total = 128;
    for (int i = 0; i < 5; i++)
        for (int j = 0; j < 5; j++)
            total += taps[i] * taps[j] * convert_int4(part[(y + i) * (width + 4) + x + j]);
    out[y * width + x] = convert_uchar4(total >> 8);
}
kernel void allocation(global const int *a, global const int *b, global int *out, int first) {
    const int i = first + get_global_id(0);
    int best = INT_MIN;
    for (int j = 0; j <= i; j++)
        best = max(best, a[j] + b[i - j]);
    out[i - first] = best;
}
"""
TAPS = (1, 4, 6, 4, 1)


class Case(NamedTuple):
    kernel: dict
    inputs: list
    wanted: Any
    tolerance: float = 0


@functools.cache
def built(context, name):
    import pyopencl

    return pyopencl.Kernel(pyopencl.Program(context, SOURCE).build(), name)


def launch(name, sizes, arrays, shape, *numbers):
    import pyopencl.array

    first, groups = arrays[0], (1,) * len(sizes)
    out = pyopencl.array.empty(first.queue, shape, first.dtype)
    arguments = [*(array.data for array in (*arrays, out)), *map(np.int32, numbers)]
    # PoCL compiles anew for each size of group, so all packets have the same.
    if name in ("sum", "gaussian"):
        groups = (256, *groups[1:])
    built(first.context, name)(first.queue, sizes, groups, *arguments)
    return out


def matrix_sum(rng, side=6144):
    a, b = rng.random((2, side, side), np.float32)
    kernel = {"cpu": np.add, "opencl": lambda a, b: launch("sum", (a.size,), (a, b), a.shape)}
    return Case(kernel, [(a, access.OneToOne()), (b, access.OneToOne())], a + b)


def product(rng, side=5632):
    def there(a, b):
        return launch("product", (-(-len(a) // 4), side // 64), (a, b), a.shape, len(a), side)

    a, b = rng.random((2, side, side), np.float32)
    inputs = [(a, access.Slice(1)), (b, access.Slice(0))]
    return Case({"cpu": np.matmul, "opencl": there}, inputs, a @ b, 1e-5)


def n_body(rng, count=26_624):
    """A body is its place, its velocity and its mass."""

    def step(own, everyone):
        places, masses, pull = (
            everyone[:, :3].T.copy(),
            everyone[:, 6].copy(),
            np.empty_like(own[:, :3]),
        )
        apart, (square, root) = np.empty_like(places), np.empty((2, count), places.dtype)
        for i, here in enumerate(own[:, :3]):
            np.subtract(places, here[:, None], apart)
            np.einsum("ij,ij->j", apart, apart, out=square)
            square += 0.01
            square *= np.sqrt(square, root)
            pull[i] = apart @ np.divide(masses, square, square)
        speed = own[:, 3:6] + 0.1 * pull
        return np.hstack([own[:, :3] + 0.1 * speed, speed, own[:, 6:]])

    def there(own, everyone):
        return launch("bodies", (len(own),), (own, everyone), own.shape, count)

    bodies = rng.random((count, 7), np.float32) * np.float32([1] * 6 + [1 / count])
    inputs = [(bodies, access.OneToOne()), (bodies, access.All())]
    exact = bodies.astype(float)
    return Case({"cpu": step, "opencl": there}, inputs, step(exact, exact), 1e-4)


def gaussian(rng, side=7168):
    def blur(part):
        out = np.empty((len(part) - 4, side, 4), np.uint8)
        rows, (total, term) = np.empty((5, side + 4, 4), "f4"), np.empty((2, side, 4), "f4")
        for top in range(len(out)):
            rows[:], total[:] = part[top : top + 5], 128
            for i, j in np.ndindex(5, 5):
                total += np.multiply(rows[i, j : side + j], TAPS[i] * TAPS[j], term)
            out[top] = np.divide(total, 256, total)
        return out

    def there(part):
        return launch("gaussian", (side, len(part) - 4), (part,), (len(part) - 4, side, 4))

    image = rng.integers(256, size=(side, side, 4), dtype=np.uint8)
    wide = np.pad(image, ((2, 2), (2, 2), (0, 0)), "edge").astype(np.uint16)
    down = sum(tap * wide[i : side + i] for i, tap in enumerate(TAPS))
    wanted = (sum(tap * down[:, j : side + j] for j, tap in enumerate(TAPS)) + 128) >> 8
    return Case({"cpu": blur, "opencl": there}, [(image, access.Neighborhood((2, 2, 0)))], wanted)


def allocation(rng, count=110_000):
    def best(a, b, box):
        back, sums = b[::-1].copy(), np.empty_like(a)
        rows = range(box[0].start, box[0].stop)
        return np.array([np.add(a[: i + 1], back[-1 - i :], sums[: i + 1]).max() for i in rows])

    def there(a, b, box):
        rows = (box[0].stop - box[0].start,)
        return launch("allocation", rows, (a, b), rows, box[0].start)

    def up_to(box):
        return slice(box[0].stop)

    a, b = rng.integers(10**6, size=(2, count), dtype=np.int32)
    wanted = a[0] + b
    for j in range(1, count):
        np.maximum(wanted[j:], a[j] + b[:-j], out=wanted[j:])
    return Case({"cpu": best, "opencl": there}, [(a, up_to), (b, up_to)], wanted)


CASES = {
    "matrix sum, 6144²": matrix_sum,
    "matrix sum, 11264²": functools.partial(matrix_sum, side=11264),
    "matrix product": product,
    "N-body": n_body,
    "Gaussian filter": gaussian,
    "resource allocation": allocation,
}
