/* Totals whose bits don't depend on how threads and tiles share the box.
 *
 * A row is added up from left to right, each cell in the lane that its place in the grid gives it.
 * Where a tile ends within a row, the lanes are carried to the next tile, which always runs later.
 * When all tiles are done, `finish` adds the rows' sums in a fixed tree.
 */

/* As `Tally` in staged/cpu_totals.py. */
typedef struct { i64 start[3], stop[3], rows; f64 *row_sums, *carried, *totals; } Tally;

{% for width in widths_of_sums %}
typedef f64 sums{{ width }} __attribute__((vector_size({{ 8 * width }}), aligned(8)));
{% endfor %}
typedef sums{{ lanes }} sums;

#define ADD(total, value) total += __builtin_convertvector((vector)((indices)value & inside), sums)
/* Nothing is greater than NaN, so once it is taken it stays. */
#define RAISE(total, value) \
    total = SELECT(vector, indices, inside & ((value > total) | (value != value)), value, total)

static inline ALWAYS_INLINE f64 sum_of_lanes(const sums of{{ lanes }})
{
{% for width in widths_of_sums[1:] %}
    const sums{{ width }} of{{ width }} =
    {% for half in (0, width) %}
        {{ "+ " if half else "" }}(sums{{ width }}){ {% for lane in range(half, half + width) %}of{{ 2 * width }}[{{ lane }}], {% endfor %}}{{ ";" if half else "" }}
    {% endfor %}
{% endfor %}
    return of2[0] + of2[1];
}

static f64 pairwise_sum(const f64 *values, i64 count)
{
    if (count > 16 * LANES) {
        const i64 half = count / 2 & -LANES;
        return pairwise_sum(values, half) + pairwise_sum(values + half, count - half);
    }
    sums lanes = { 0 };
    for (; count >= LANES; count -= LANES, values += LANES)
        lanes += *(const sums *)values;
    f64 sum = sum_of_lanes(lanes);
    while (count--)
        sum += *values++;
    return sum;
}

/* The order can't change a largest value, so all threads raise the same one. */
static void raise_to_largest(f64 *total, const vector lanes)
{
    f64 largest = 0, seen;
    for (int l = 0; l < LANES; l++)
        largest = lanes[l] != lanes[l] ? NAN : lanes[l] > largest ? lanes[l] : largest;
    __atomic_load(total, &seen, __ATOMIC_RELAXED);
    while (seen == seen && !(largest <= seen))
        if (__atomic_compare_exchange(total, &seen, &largest, 0, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
            break;
}

void finish(const Tally *tally)
{
{% for total in summed %}
    tally->totals[{{ total }}] = pairwise_sum(tally->row_sums + {{ loop.index0 }} * tally->rows, tally->rows);
{% endfor %}
}
