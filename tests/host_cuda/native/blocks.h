// What a kernel's library and blocks.cc share.

#include <stddef.h>

namespace host_cuda {

struct Index { unsigned x, y, z; };
extern Index threadIdx, blockIdx, blockDim, gridDim;

// Lets the block's other threads catch up.
void barrier();

// kernels.py reads this.
struct Kernel {
    void (*call)(void **arguments);
    size_t most_threads;
    char *shared, *shared_end;
    size_t count;
    const size_t *sizes;
    const bool *are_pointers;
};

}
