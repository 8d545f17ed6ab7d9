/* Between two grids. For each row of the target, the source's rows are added up as vectors, and
 * only then are cells picked from the sum. */

enum { SPAN = 512 }; /* cells of the target at once. They come from twice as many, at most. */

typedef struct { i64 start, count; const i64 *anchors, (*sources)[3]; const real (*weights)[3]; } Map;
typedef struct {
    BufferAddress target, source;
    Map maps[3];
    const i64 *steady; /* along a row, where each cell's run of evenly placed taps ends */
    const real *by_tap; /* the row's weights */
    i64 down;
} Transfer;

#define VECTOR_AT(pointer) (*(taps *)(pointer))
#define PICKED(a, b, ...) (taps)SHUFFLE((vflag)a, (vflag)b, __VA_ARGS__)

static i64 first_from(const Map *map, i64 cell)
{
    i64 low = 0, high = map->count;
    while (low < high)
        if (map->anchors[(low + high) / 2] < cell)
            low = (low + high) / 2 + 1;
        else
            high = (low + high) / 2;
    return low;
}

static void add_rows(real *restrict sum, const Transfer *given, i64 z, i64 y, i64 first, i64 count)
{
    const Map *planes = given->maps, *rows = given->maps + 1;
    const real *row[9];
    taps weight[9];
    int used = 0;
    for (int dz = 0; dz < 3; dz++)
        for (int dy = 0; dy < 3; dy++) {
            const real share = planes->weights[z][dz] * rows->weights[y][dy];
            row[used] = at(given->source, planes->sources[z][dz], rows->sources[y][dy], first);
            weight[used] = EACH_LANE(taps, share);
            used += share != 0;
        }
#define ADD_UP(rows) \
    for (i64 x = 0; x < count; x += LANES) { \
        taps total = { 0 }; \
        UNROLLED for (int k = 0; k < rows; k++) \
            total += weight[k] * VECTOR_AT(row[k] + x); \
        VECTOR_AT(sum + x) = total; \
    }
    switch (used) {
{% for rows in (1, 2, 3, 4, 9) %}
    case {{ rows }}: ADD_UP({{ rows }}) break;
{% endfor %}
    default: ADD_UP(used)
    }
}

/* The cells from `x` to `end`. `sum` is indexed as the source is. */
static void pick_sums(real *restrict target, const real *restrict sum, const Transfer *given, i64 x, i64 end)
{
    const Map map = given->maps[2];
    const real *first = given->by_tap, *second = first + map.count, *third = second + map.count;
    while (x < end) {
        const real *from = sum + map.sources[x][0];
        const i64 last = least(given->steady[x], end) - LANES;
        if (x > last) {
#define TAP(k) map.weights[x][k] * sum[map.sources[x][k]]
            target[x] = given->down ? TAP(0) + TAP(1) + TAP(2) : target[x] + (TAP(0) + TAP(1));
            x++;
        } else if (given->down)
            for (; x <= last; x += LANES, from += 2 * LANES) {
                const taps low = VECTOR_AT(from), high = VECTOR_AT(from + LANES);
                VECTOR_AT(target + x) = VECTOR_AT(first + x) * PICKED(low, high, 0, 2, 4, 6, 8, 10, 12, 14)
                    + VECTOR_AT(second + x) * PICKED(low, high, 1, 3, 5, 7, 9, 11, 13, 15)
                    + VECTOR_AT(third + x) * PICKED(VECTOR_AT(from + 1), VECTOR_AT(from + LANES + 1), 1, 3, 5, 7, 9, 11, 13, 15);
            }
        else
            for (; x <= last; x += LANES, from += LANES / 2) {
                const taps low = VECTOR_AT(from);
                VECTOR_AT(target + x) += VECTOR_AT(first + x) * PICKED(low, low, 0, 0, 1, 1, 2, 2, 3, 3)
                    + VECTOR_AT(second + x) * PICKED(low, low, 0, 1, 1, 2, 2, 3, 3, 4);
            }
    }
}

void transfer(const i64 start[3], const i64 stop[3], const Transfer *given, const void *tally, const BufferAddress *coming, i64 batch)
{
    i64 low[3], high[3];
    for (int axis = 0; axis < 3; axis++) {
        low[axis] = first_from(given->maps + axis, start[axis]);
        high[axis] = first_from(given->maps + axis, stop[axis]);
    }
    const Map *maps = given->maps;
    real sum[2 * SPAN + 2 * LANES] __attribute__((aligned(64)));
    for (i64 z = low[0]; z < high[0]; z++)
        for (i64 y = low[1]; y < high[1]; y++)
            for (i64 x = low[2]; x < high[2]; x += SPAN) {
                const i64 end = least(x + SPAN, high[2]), first = maps[2].sources[x][0] & -LANES;
                add_rows(sum, given, z, y, first, maps[2].sources[end - 1][2] + 1 - first);
                pick_sums(at(given->target, maps[0].start + z, maps[1].start + y, maps[2].start), sum - first, given, x, end);
            }
}
