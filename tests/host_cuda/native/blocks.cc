// Runs a kernel's blocks one after another. Each thread is a fibre, which runs until its next
// barrier. Every other block takes its threads in reverse, so that a missing barrier shows.

#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include "blocks.h"

namespace host_cuda {

Index threadIdx, blockIdx, blockDim, gridDim;

namespace {

// The odd size keeps the stacks' tops from sharing a line of the cache.
constexpr size_t STACK_BYTES = 128 * 1024 + 320;

// swapcontext makes a system call each time, so it only starts a fibre. GCC's jumps do the rest.
// noipa keeps it from concluding that nothing changes while a fibre is away.
using Place = void *[5];

struct Fibre { Place place, beginning; Index index; bool busy; } fibres[1024], *running;
size_t started;
Place scheduler;
const Kernel *kernel;
void **arguments;
bool misaligned;

[[gnu::noipa]] void jump(Place to) { __builtin_longjmp(to, 1); }

[[gnu::noipa]] void switch_over(Place from, Place to)
{
    if (!__builtin_setjmp(from))
        jump(to);
}

void live()
{
    __builtin_setjmp(running->beginning);
    for (;;) {
        barrier();
        kernel->call(arguments);
        running->busy = false;
    }
}

[[gnu::noipa]] void start(Fibre *fibre)
{
    static ucontext_t context;
    getcontext(&context);
    context.uc_stack.ss_sp = malloc(STACK_BYTES);
    context.uc_stack.ss_size = STACK_BYTES;
    makecontext(&context, live, 0);
    running = fibre;
    if (!__builtin_setjmp(scheduler))
        setcontext(&context);
}

Index index_of(size_t number, Index shape)
{
    return { unsigned(number % shape.x), unsigned(number / shape.x % shape.y), unsigned(number / shape.x / shape.y) };
}

void run_block(size_t threads, bool backwards)
{
    if (kernel->shared)
        memset(kernel->shared, 0xFF, kernel->shared_end - kernel->shared);
    for (size_t i = 0; i < threads; i++)
        fibres[i].busy = true;
    for (size_t left = threads; left;)
        for (size_t i = 0; i < threads; i++) {
            running = &fibres[backwards ? threads - 1 - i : i];
            if (running->busy) {
                threadIdx = running->index;
                switch_over(scheduler, running->place);
                left -= !running->busy;
            }
        }
}

}

void barrier() { switch_over(running->place, scheduler); }

// Returns whether all went well. The caller lets one thread in at a time.
extern "C" bool run_grid(const Kernel *to_run, void **its_arguments, const Index *grid, const Index *block)
{
    kernel = to_run, arguments = its_arguments, gridDim = *grid, blockDim = *block;
    misaligned = false;
    const size_t threads = size_t(block->x) * block->y * block->z;
    while (started < threads)
        start(&fibres[started++]);
    for (size_t i = 0; i < threads; i++)
        fibres[i].index = index_of(i, blockDim);
    // CUDA promises no order of blocks, and this is the less expected one.
    for (size_t number = size_t(grid->x) * grid->y * grid->z; number--;) {
        blockIdx = index_of(number, gridDim);
        run_block(threads, number % 2);
    }
    return !misaligned;
}

// -fsanitize=alignment calls this. A GPU refuses any such access, so the thread ends here.
extern "C" void __ubsan_handle_type_mismatch_v1(void *, void *)
{
    misaligned = true;
    running->busy = false;
    jump(running->beginning);
}

}
