/* Finding a cell in a buffer whose place is in `table`, and the cell that is this thread's. */
#define AT(place, z, y, x) (table[place] + (z) * table[place + 2] + (y) * table[place + 3] + (x) * table[place + 4])
#define BOX i64 start_z, i64 start_y, i64 start_x, i64 stop_z, i64 stop_y, i64 stop_x
#define FIND_CELL \
    const i64 i = GROUP * THREADS + THREAD; \
    if (i >= count) \
        return; \
    const i64 z = cells[3 * i], y = cells[3 * i + 1], x = cells[3 * i + 2]; \
    if (z < start_z || z >= stop_z || y < start_y || y >= stop_y || x < start_x || x >= stop_x) \
        return
