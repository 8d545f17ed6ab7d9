/* Fetching the next planes from memory a few cache lines at a time, under the arithmetic. */

enum { LINE = 64 };

typedef struct { const char *row; i64 bytes, rows, stride; } Run;

typedef struct {
    Run *run, *end;
    i64 lines; /* in all, while runs are added; then per call */
    i64 done;  /* bytes of the current row */
} Prefetch;

static void add_runs(Prefetch *ahead, const Piece *piece, const Box *box, int bytes)
{
    Box shared;
    for (int axis = Z; axis < AXES; axis++) {
        shared.start[axis] = most(piece->box.start[axis], box->start[axis]);
        shared.stop[axis] = least(piece->box.stop[axis], box->stop[axis]);
    }
    if (piece->stride[X] != bytes || extent(&shared, X) <= 0 || extent(&shared, Y) <= 0)
        return;
    for (i64 z = shared.start[Z]; z < shared.stop[Z]; z++) {
        const char *row = cell_of(piece, box->start[BATCH], z, shared.start[Y], shared.start[X]);
        const Run run = { row, extent(&shared, X) * bytes + LINE - 1, extent(&shared, Y), piece->stride[Y] };
        ahead->lines += run.rows * (run.bytes / LINE + 1);
        *ahead->end++ = run;
    }
}

static inline ALWAYS_INLINE void prefetch_some(Prefetch *ahead)
{
    for (i64 left = ahead->lines * LINE; left > 0 && ahead->run < ahead->end;) {
        Run *run = ahead->run;
        const i64 stop = least(ahead->done + left, run->bytes);
        for (left -= stop - ahead->done; ahead->done < stop; ahead->done += LINE)
            __builtin_prefetch(run->row + ahead->done, 0, 2);
        if (ahead->done >= run->bytes) {
            ahead->done = 0;
            run->row += run->stride;
            ahead->run += !--run->rows;
        }
    }
}
