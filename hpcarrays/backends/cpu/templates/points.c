/* Adding to a field at points, and sampling it there. */

typedef struct { i64 z, y, x; } Cell;
typedef struct { BufferAddress field, scale; real *series; i64 count; const Cell *cells; } Points;

/* The first of the sorted cells that is not before this one. */
static i64 find(const Points *points, i64 z, i64 y, i64 x)
{
    i64 low = 0, high = points->count;
    while (low < high) {
        const i64 middle = (low + high) / 2;
        const Cell cell = points->cells[middle];
        if (cell.z != z ? cell.z < z : cell.y != y ? cell.y < y : cell.x < x)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

#define EACH_POINT(i, points) \
    for (i64 z = start[0]; z < stop[0]; z++) \
        for (i64 i = find(points, z, start[1], start[2]), end = find(points, z, stop[1] - 1, stop[2]); i < end; i++) \
            if (start[2] <= (points)->cells[i].x && (points)->cells[i].x < stop[2])

typedef struct { Points at; const i64 *starts, *points; const real *weights; i64 scale_stride; } Shares;

void inject(const i64 start[3], const i64 stop[3], const Shares *shares, const void *tally, const BufferAddress *coming, i64 batch)
{
    EACH_POINT(i, &shares->at) {
        const Cell cell = shares->at.cells[i];
        real sum = 0;
        for (i64 k = shares->starts[i]; k < shares->starts[i + 1]; k++)
            sum += shares->weights[k] * shares->at.series[shares->points[k]];
        *at(shares->at.field, z, cell.y, cell.x) += *at(shares->at.scale, z, cell.y, cell.x * shares->scale_stride) * sum;
    }
}

typedef struct { Points at; const i64 *columns; const real (*weights)[3][TAPS]; } Probes;

void sample(const i64 start[3], const i64 stop[3], const Probes *probes, const void *tally, const BufferAddress *coming, i64 batch)
{
    EACH_POINT(i, &probes->at) {
        const Cell cell = probes->at.cells[i];
        const real (*weights)[TAPS] = probes->weights[i];
        taps row = { 0 };
        for (int dz = 0; dz < TAPS; dz++) {
            taps plane = { 0 };
            for (int dy = 0; dy < TAPS && weights[0][dz]; dy++)
                if (weights[1][dy])
                    plane += weights[1][dy] * *(taps *)at(probes->at.field, z + dz - BEFORE, cell.y + dy - BEFORE, cell.x - BEFORE);
            row += weights[0][dz] * plane;
        }
        real sum = 0;
        for (int dx = 0; dx < TAPS; dx++)
            sum += weights[2][dx] * row[dx];
        probes->at.series[probes->columns[i]] = sum;
    }
}
