/* Between two grids. For each row of the target, the source's rows are added up as vectors, and
 * only then are cells picked from the sum. */

enum { SPAN = 512 }; /* cells of the target at once. They come from twice as many, at most. */

typedef struct { i64 start, count; const i64 *anchors, (*sources)[3]; const real (*weights)[3]; } Map;
typedef struct { Place target, source; Map maps[3]; i64 down; } Transfer;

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
    int begun = 0;
    for (int dz = 0; dz < 3; dz++)
        for (int dy = 0; dy < 3; dy++) {
            const real weight = planes->weights[z][dz] * rows->weights[y][dy];
            const real *row = at(given->source, planes->sources[z][dz], rows->sources[y][dy], first);
            if (weight && begun)
                for (i64 x = 0; x < count; x++)
                    sum[x] += weight * row[x];
            else if (weight)
                for (i64 x = 0; x < count; x++)
                    sum[x] = weight * row[x];
            begun |= weight != 0;
        }
    for (i64 x = 0; !begun && x < count; x++)
        sum[x] = 0;
}

void transfer(const i64 start[3], const i64 stop[3], const Transfer *given, f64 *totals)
{
    i64 low[3], high[3];
    for (int axis = 0; axis < 3; axis++) {
        low[axis] = first_from(given->maps + axis, start[axis]);
        high[axis] = first_from(given->maps + axis, stop[axis]);
    }
    const i64 (*const sources)[3] = given->maps[2].sources;
    const real (*const weights)[3] = given->maps[2].weights;
    real sum[2 * SPAN + 4];
    for (i64 z = low[0]; z < high[0]; z++)
        for (i64 y = low[1]; y < high[1]; y++)
            for (i64 x = low[2]; x < high[2];) {
                const i64 end = least(x + SPAN, high[2]), first = sources[x][0];
                add_rows(sum, given, z, y, first, sources[end - 1][2] + 1 - first);
                real *restrict target = at(given->target, given->maps[0].start + z, given->maps[1].start + y, given->maps[2].start);
#define TAP(k) weights[x][k] * sum[sources[x][k] - first]
                if (given->down)
                    for (; x < end; x++)
                        target[x] = TAP(0) + TAP(1) + TAP(2);
                else
                    for (; x < end; x++)
                        target[x] += TAP(0) + TAP(1);
            }
}
