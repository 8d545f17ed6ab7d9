// What NVRTC gives every kernel, for g++.

#include <math.h>
#include <stdlib.h>
#include <type_traits>
#include <utility>

// NVIDIA's own, for float4 and the like with their true alignment.
#include <vector_types.h>

#include "blocks.h"

using host_cuda::blockDim, host_cuda::blockIdx, host_cuda::gridDim, host_cuda::threadIdx;

#undef __global__
#undef __launch_bounds__
#undef __shared__
#define __global__
#define __launch_bounds__(...)
#define __shared__ static __attribute__((section("shared")))
#define __syncthreads host_cuda::barrier

// The linker defines these, if there is such a section.
extern "C" [[gnu::weak, gnu::visibility("hidden")]] char __start_shared[], __stop_shared[];

#define __int_as_float(bits) __builtin_bit_cast(float, (int)(bits))
#define __float_as_int(value) __builtin_bit_cast(int, (float)(value))
#define __longlong_as_double(bits) __builtin_bit_cast(double, (long long)(bits))
#define __double_as_longlong(value) __builtin_bit_cast(long long, (double)(value))

namespace host_cuda {

template <auto function> struct Binding;

template <class... Parameters, void (*function)(Parameters...)> struct Binding<function> {
    static constexpr size_t sizes[] = { sizeof(Parameters)..., 0 };
    static constexpr bool are_pointers[] = { std::is_pointer_v<Parameters>..., false };

    template <size_t... i> static void call(void **arguments, std::index_sequence<i...>)
    {
        function(*(Parameters *)arguments[i]...);
    }

    static void call(void **arguments) { call(arguments, std::index_sequence_for<Parameters...>()); }

    static constexpr Kernel describe(size_t most_threads)
    {
        return { call, most_threads, __start_shared, __stop_shared, sizeof...(Parameters), sizes, are_pointers };
    }
};

}
