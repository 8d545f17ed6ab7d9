/* Taking one tile through several steps in a single pass over memory.
 *
 * Each step runs AFTER_Z planes behind the one before it, and keeps only the HISTORY planes that
 * it will read again. The planes that one step has finished with take the next step's results, so
 * they are still in the cache.
 */

typedef struct {
    Tile tile;
    i64 steps;
    const u64 *scalars;
    Pieces source[FIELDS];
    const Piece *target;
    int in_place;
    char *line;
    Run *runs;
    /* An updated field's: HISTORY per step, then PLANES fresh and PLANES spare. A field that is
     * only read keeps, in order, all that some step will still read. */
    char **planes[FIELDS];
    char *constant[FIELDS][2]; /* the planes beyond each end, where the rule is a number */
    int at_y_edge;
    i64 plain_start, plain_stop; /* the planes whose step meets no rule along Z */
} Sweep;

static inline i64 planes_kept(int field, i64 steps)
{
    return field < UPDATED ? steps * HISTORY + 2 * PLANES : steps * AFTER_Z + BEFORE_Z + PLANES;
}

static void load_plane(const Sweep *s, int field, char *plane, i64 z)
{
    const Tile *tile = &s->tile;
    if (z >= tile->stored.stop[Z] || side_beyond(tile->grid, field, Z, z))
        return;
    for (i64 y = tile->stored.start[Y]; y < tile->stored.stop[Y]; y++) {
        char *row = row_of(plane, y - tile->stored.start[Y], field);
        gather_line(s->line, &s->source[field], &tile->stored, z, y, BYTES[field]);
        BY_SIZE(BYTES[field], line_to_row, (void *)row, s->line, tile->count);
        finish_rows(tile, field, 1, &row, 0);
    }
    if (s->at_y_edge)
        finish_plane(tile, field, plane, 0);
}

static void store_plane(const Sweep *s, int field, char *plane, i64 z)
{
    const Tile *tile = &s->tile;
    const Box *own = &tile->own;
    const Piece *target = &s->target[field];
    const int bytes = BYTES[field];
    if (z < own->start[Z] || z >= own->stop[Z])
        return;
    for (i64 y = own->start[Y]; y < own->stop[Y]; y++) {
        char *row = row_of(plane, y - tile->stored.start[Y], field);
        BY_SIZE(bytes, row_to_line, s->line, (void *)row, tile->count);
        copy_cells(cell_of(target, own->start[BATCH], z, y, own->start[X]), target->stride[X],
                   s->line + (own->start[X] - tile->stored.start[X]) * bytes, bytes,
                   own->stop[X] - own->start[X], bytes);
    }
}

/* What the planes after `front` will load, and those at `front` will store. */
static Prefetch plan_prefetch(const Sweep *s, i64 front)
{
    const Tile *tile = &s->tile;
    Prefetch ahead = { s->runs, s->runs };
    Box loaded = tile->stored, written = tile->own;
    loaded.start[Z] = front + PLANES, loaded.stop[Z] = front + 2 * PLANES;
    written.start[Z] = front - s->steps * AFTER_Z, written.stop[Z] = written.start[Z] + PLANES;
    for (int field = 0; field < FIELDS; field++) {
        const Pieces *source = &s->source[field];
        for (i64 i = 0; i < source->count; i++)
            add_runs(&ahead, &source->piece[i], &loaded, BYTES[field]);
        if (field < UPDATED && !s->in_place)
            add_runs(&ahead, &s->target[field], &written, BYTES[field]);
    }
    ahead.lines = ahead.lines * ROWS / (s->steps * most(extent(&tile->own, Y), ROWS)) + 1;
    return ahead;
}

/* Point the planes of a window that lie beyond the grid to those that stand for them. */
static void redirect_planes(const Sweep *s, char *window[FIELDS][WINDOW], i64 first)
{
    for (int field = 0; field < FIELDS; field++)
        for (int i = 0; i < WINDOW; i++) {
            const Side *side = side_beyond(s->tile.grid, field, Z, first + i);
            if (side && side->rule == CONSTANT)
                window[field][i] = s->constant[field][first + i >= 0];
            else if (side) {
                const i64 from = source_cell(side->rule, first + i, s->tile.grid->size[Z]) - first;
                if (0 <= from && from < WINDOW)
                    window[field][i] = window[field][from];
            }
        }
}

static void restore_planes(const Sweep *s, char *old[FIELDS][WINDOW], char *new[FIELDS][PLANES], i64 z)
{
    const Tile *tile = &s->tile;
    for (int field = 0; field < UPDATED; field++)
        for (int p = 0; p < PLANES; p++)
            if (in_frame(tile->grid, field, Z, z + p))
                for (i64 row = 0; row < tile->stored.stop[Y] - tile->stored.start[Y]; row++)
                    copy_row(tile, field, row_of(new[field][p], row, field),
                             row_of(old[field][BEFORE_Z + p], row, field));
}

static inline int is_plain(const Sweep *s, i64 z)
{
    return s->plain_start <= z && z + PLANES <= s->plain_stop;
}

/* Planes z and on, with `left` steps to come after this one. */
static inline ALWAYS_INLINE void step_planes(
    const Sweep *s, char *old[FIELDS][WINDOW], char *new[FIELDS][PLANES], i64 z, i64 left, Prefetch *ahead)
{
    const Tile *tile = &s->tile;
    const Box *own = &tile->own, *computed = &tile->grid->computed;
    if (z + PLANES <= most(own->start[Z] - left * BEFORE_Z, computed->start[Z])
        || z >= least(own->stop[Z] + left * AFTER_Z, computed->stop[Z]))
        return;
    const int at_z_edge = !is_plain(s, z);
    if (at_z_edge)
        redirect_planes(s, old, z - BEFORE_Z);

{% if ndim == 3 %}
    const i64 start = most(own->start[Y] - left * BEFORE_Y, computed->start[Y]) - tile->stored.start[Y];
    const i64 stop = least(own->stop[Y] + left * AFTER_Y, computed->stop[Y]) - tile->stored.start[Y];
{% else %}
    const i64 start = 0, stop = 1;
{% endif %}
    for (i64 row = start; row < stop; row += ROWS) {
        prefetch_some(ahead);
        char *rows[PLANES * ROWS];
        for (int field = 0; tile->at_x_edge && field < UPDATED; field++) {
            UNROLLED for (int i = 0; i < PLANES * ROWS; i++)
                rows[i] = single(row_of(old[field][BEFORE_Z + i / ROWS], row + i % ROWS, field));
            save_frame(tile, field, PLANES * ROWS, rows);
        }
        update_rows(old, new, row, tile->count, s->scalars);
        UNROLLED for (int field = 0; field < UPDATED; field++) {
            UNROLLED for (int i = 0; i < PLANES * ROWS; i++)
                rows[i] = single(row_of(new[field][i / ROWS], row + i % ROWS, field));
            finish_rows(tile, field, PLANES * ROWS, rows, 1);
        }
    }

    if (s->at_y_edge)
        for (int field = 0; field < UPDATED; field++)
            for (int p = 0; p < PLANES; p++)
                finish_plane(tile, field, new[field][p], old[field][BEFORE_Z + p]);
    if (at_z_edge)
        restore_planes(s, old, new, z);
}

static void sweep(const Sweep *s)
{
    const i64 steps = s->steps;
    char *fresh[FIELDS][PLANES], *spare[FIELDS][PLANES], *window[FIELDS][WINDOW];
    for (int field = 0; field < UPDATED; field++)
        for (int p = 0; p < PLANES; p++) {
            fresh[field][p] = s->planes[field][steps * HISTORY + p];
            spare[field][p] = s->planes[field][steps * HISTORY + PLANES + p];
        }

    for (i64 front = s->tile.stored.start[Z]; front - steps * AFTER_Z < s->tile.own.stop[Z]; front += PLANES) {
        for (int field = UPDATED; field < FIELDS; field++) {
            char **kept = s->planes[field];
            const i64 staying = planes_kept(field, steps) - PLANES;
            __builtin_memcpy(fresh[field], kept, sizeof fresh[field]);
            __builtin_memmove(kept, kept + PLANES, staying * sizeof *kept);
            __builtin_memcpy(kept + staying, fresh[field], sizeof fresh[field]);
        }
        for (int field = 0; field < FIELDS; field++)
            for (int p = 0; p < PLANES; p++)
                load_plane(s, field, fresh[field][p], front + p);
        Prefetch ahead = plan_prefetch(s, front);

        for (i64 left = steps - 1; left >= 0; left--) {
            const i64 z = front - (steps - left) * AFTER_Z;
            char *new[FIELDS][PLANES];
            UNROLLED for (int field = 0; field < UPDATED; field++) {
                char **history = s->planes[field] + left * HISTORY;
                UNROLLED for (int i = 0; i < WINDOW; i++)
                    window[field][i] = single(i < HISTORY ? history[i] : fresh[field][i - HISTORY]);
                UNROLLED for (int i = 0; i < HISTORY; i++)
                    history[i] = single(window[field][PLANES + i]);
                if (OVERWRITE && is_plain(s, z)) {
                    UNROLLED for (int p = 0; p < PLANES; p++)
                        new[field][p] = fresh[field][p] = single(window[field][p]);
                } else {
                    UNROLLED for (int p = 0; p < PLANES; p++) {
                        new[field][p] = fresh[field][p] = single(spare[field][p]);
                        spare[field][p] = single(window[field][p]);
                    }
                }
            }
            for (int field = UPDATED; field < FIELDS; field++)
                for (int i = 0; i < WINDOW; i++)
                    window[field][i] = single(s->planes[field][left * AFTER_Z + i]);
            step_planes(s, window, new, z, left, &ahead);
        }

        for (int field = 0; field < UPDATED; field++)
            for (int p = 0; p < PLANES; p++)
                store_plane(s, field, fresh[field][p], front - steps * AFTER_Z + p);
    }
}
