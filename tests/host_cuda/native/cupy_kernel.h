// What CuPy's own kernels need besides. Its headers are here so as to be compiled only once.

#include <algorithm>

#include "kernel.h"

#include <vector_functions.h>

using std::max, std::min;

#define __popc __builtin_popcount
#define __popcll __builtin_popcountll

// One thread runs at a time.
template <class T> T atomicAdd(T *place, T value) { return std::exchange(*place, *place + value); }
template <class T> T atomicCAS(T *place, T expected, T value) { return *place == expected ? std::exchange(*place, value) : *place; }

#include <cupy/complex.cuh>
#include <cupy/carray.cuh>
#include <cupy/atomics.cuh>
#include <cupy/math_constants.h>
