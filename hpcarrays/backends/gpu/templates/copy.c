/* A strided copy. It gathers blocks, packs halos, and applies the boundary rules: a stride of zero
 * repeats a cell, and a negative one reflects. Strides are in cells. */

enum { THREADS = {{ threads }}, CELLS = {{ cells }} };

{% include "dialect.c" %}

KERNEL copy_cells(
    GLOBAL {{ type }} *to, GLOBAL const {{ type }} *from, i64 to_start, i64 from_start, i64 across, i64 spans,
    i64 size_a, i64 to_a, i64 from_a, i64 size_b, i64 to_b, i64 from_b,
    i64 size_c, i64 to_c, i64 from_c, i64 size_x, i64 to_x, i64 from_x)
{
    /* A group is `across` threads wide, and takes as many rows as that leaves threads for. */
    const int width = (int)across;
    const i64 row = GROUP / spans * (THREADS / width) + THREAD / width;
    const i64 a = row / (size_b * size_c), b = row / size_c % size_b, c = row % size_c;
    if (a >= size_a)
        return;
    to += to_start + a * to_a + b * to_b + c * to_c;
    from += from_start + a * from_a + b * from_b + c * from_c;
    const i64 first = GROUP % spans * across * CELLS + THREAD % width;
    {{ type }} value[CELLS];
#pragma unroll
    for (int i = 0; i < CELLS; i++)
        if (first + i * width < size_x)
            value[i] = from[(first + i * width) * from_x];
#pragma unroll
    for (int i = 0; i < CELLS; i++)
        if (first + i * width < size_x)
            to[(first + i * width) * to_x] = value[i];
}
