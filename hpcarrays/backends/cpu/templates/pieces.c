/* Reading and writing the arrays. A field arrives in pieces: a block, and its halos. */

enum { BATCH, Z, Y, X, AXES };

typedef struct { i64 start[AXES], stop[AXES]; } Box;
typedef struct { char *data; Box box; i64 stride[AXES]; } Piece; /* strides are in bytes */
typedef struct { Piece *piece; i64 count; } Pieces; /* where they overlap, the later one holds */

static inline i64 extent(const Box *box, int axis) { return box->stop[axis] - box->start[axis]; }

static inline char *cell_of(const Piece *p, i64 batch, i64 z, i64 y, i64 x)
{
    const i64 *start = p->box.start;
    return p->data + (batch - start[BATCH]) * p->stride[BATCH] + (z - start[Z]) * p->stride[Z]
         + (y - start[Y]) * p->stride[Y] + (x - start[X]) * p->stride[X];
}

static void copy_cells(char *to, i64 to_step, const char *from, i64 from_step, i64 count, int bytes)
{
    if (to_step == bytes && from_step == bytes)
        __builtin_memcpy(to, from, count * bytes);
    else
        for (i64 i = 0; i < count; i++)
            copy_cell(to + i * to_step, from + i * from_step, bytes);
}

/* Append those of `all` that meet `box`. */
static void select_pieces(Pieces *chosen, const Piece *all, i64 count, const Box *box)
{
    for (const Piece *p = all; p < all + count; p++) {
        int meets = 1;
        for (int axis = 0; axis < AXES; axis++)
            meets &= most(p->box.start[axis], box->start[axis]) < least(p->box.stop[axis], box->stop[axis]);
        if (meets)
            chosen->piece[chosen->count++] = *p;
    }
}

static inline int holds_row(const Piece *p, i64 z, i64 y)
{
    return p->box.start[Z] <= z && z < p->box.stop[Z] && p->box.start[Y] <= y && y < p->box.stop[Y];
}

/* One row of `box`. Cells that no piece holds are left as they are: no result depends on them. */
static void gather_line(char *line, const Pieces *from, const Box *box, i64 z, i64 y, int bytes)
{
    for (const Piece *p = from->piece; p < from->piece + from->count; p++) {
        const i64 start = most(p->box.start[X], box->start[X]);
        const i64 stop = least(p->box.stop[X], box->stop[X]);
        if (holds_row(p, z, y) && start < stop)
            copy_cells(line + (start - box->start[X]) * bytes, bytes,
                       cell_of(p, box->start[BATCH], z, y, start), p->stride[X], stop - start, bytes);
    }
}

/* A copy of `box`, kept in `memory`. */
static Piece save_box(char *memory, const Pieces *from, const Box *box, int bytes)
{
    const i64 line = (box->stop[X] - box->start[X]) * bytes;
    const Piece saved = { memory, *box, { 0, line * (box->stop[Y] - box->start[Y]), line, bytes } };
    for (i64 z = box->start[Z]; line && z < box->stop[Z]; z++)
        for (i64 y = box->start[Y]; y < box->stop[Y]; y++, memory += line)
            gather_line(memory, from, box, z, y, bytes);
    return saved;
}
