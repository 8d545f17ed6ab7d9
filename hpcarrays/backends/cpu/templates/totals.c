/* Totals whose bits don't depend on how threads and tiles share the box.
 *
 * A row is added up from left to right, each cell in the lane that its place in the grid gives it.
 * Tiles cut a row only between vectors, and the lanes are carried to the next, which runs later.
 * When all tiles are done, `finish` adds the rows' sums in a fixed tree.
 */

/* As `RowSums` in skewed/totals.py. */
typedef struct { i64 start[3], stop[3], rows; f64 *row_sums, *carried, *totals; } RowSums;

{% for width in widths_of_sums %}
typedef f64 sums{{ width }} __attribute__((vector_size({{ 8 * width }}), aligned(8)));
{% endfor %}
typedef sums{{ widths_of_sums[0] }} sums;
enum { SUMS = sizeof(sums) / 8 };

/* In float64, a vector of float32 would take two registers, so its halves share the lanes. */
static inline ALWAYS_INLINE sums widened(const vector terms)
{
{% if type == "f32" %}
    typedef f64 both __attribute__((vector_size(LANES * 8)));
    const union { both whole; sums halves[2]; } wide = { __builtin_convertvector(terms, both) };
    return wide.halves[0] + wide.halves[1];
{% else %}
    return terms;
{% endif %}
}

/* A term that is NaN sets all bits, which is NaN too. Nothing is greater, so it stays. */
static inline ALWAYS_INLINE vector larger(const vector total, const vector terms)
{
    const vector greater = EACH_LANE(vector, terms[l] > total[l] ? terms[l] : total[l]);
    return (vector)((indices)greater | (terms != terms));
}

#define WITHIN_BOX(value) (vector)((indices)value & inside)
#define ADD(total, value) total += widened(WITHIN_BOX(value))
#define RAISE(total, value) total = larger(total, WITHIN_BOX(value))

static inline ALWAYS_INLINE f64 sum_of_lanes(const sums of{{ widths_of_sums[0] }})
{
{% for width in widths_of_sums[1:] %}
    const sums{{ width }} of{{ width }} =
    {% for half in (0, width) %}
        {{ "+ " if half else "" }}(sums{{ width }}){ {% for lane in range(half, half + width) %}of{{ 2 * width }}[{{ lane }}], {% endfor %}}{{ ";" if half else "" }}
    {% endfor %}
{% endfor %}
    return of2[0] + of2[1];
}

/* For the stage's sum number `n`, in the row `row` of the tally `whole`. */
#define CARRIED(n) ((sums *)whole.carried)[n * whole.rows + row]
#define END_ROW(n, sum) \
    if (completes) \
        whole.row_sums[n * whole.rows + row] = sum_of_lanes(sum); \
    else \
        CARRIED(n) = sum

static f64 pairwise_sum(const f64 *values, i64 count)
{
    if (count > 16 * SUMS) {
        const i64 half = count / 2 & -SUMS;
        return pairwise_sum(values, half) + pairwise_sum(values + half, count - half);
    }
    sums lanes = { 0 };
    for (; count >= SUMS; count -= SUMS, values += SUMS)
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

void finish(const RowSums *tally)
{
{% for total in summed %}
    tally->totals[{{ total }}] = pairwise_sum(tally->row_sums + {{ loop.index0 }} * tally->rows, tally->rows);
{% endfor %}
}
