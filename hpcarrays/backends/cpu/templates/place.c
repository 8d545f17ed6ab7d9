/* Where a buffer is: the address that the grid's first cell would have, in the first grid of the
 * batch; and the bytes to the next grid, plane and row. */
typedef struct { char *origin; i64 batch, plane, row; } BufferAddress;

typedef struct { i64 start[3], stop[3]; } Bounds;
