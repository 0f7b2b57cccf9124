/* Many matrix products of one size, on blocks that lie anywhere in three tensors: C = scale · A · B, added up.
 *
 * Either factor may have any strides, so that nothing is transposed or gathered beforehand. The values of a row of C
 * are adjacent. The structures are those of block_products.py.
 */
#define ZIP_4(a, b, i) a[i], b[i], a[i + 1], b[i + 1]
#define ZIP_8(a, b, i) ZIP_4(a, b, i), ZIP_4(a, b, i + 2)
#if LANES == 16
#define ZIP(a, b, i) {ZIP_8(a, b, i), ZIP_8(a, b, i + 4)}
#elif LANES == 8
#define ZIP(a, b, i) {ZIP_8(a, b, i)}
#else
#define ZIP(a, b, i) {ZIP_4(a, b, i)}
#endif

enum {
    TILE_ROWS = 6, /* a tile of C stays in the registers */
    MOST_VECTORS = LANES == 16 ? 4 : 2,
    PANEL = MOST_VECTORS * LANES,
    BAND_ROWS = 24 * TILE_ROWS,
    MOST_COLUMNS = 512,
    MOST_DEPTH = 512,
    PACKED_DEPTH = 128,     /* where A is packed too */
    PACKED_VALUES = 65536,  /* of B, which stay in the second-level cache */
    WORK_A_THREAD = 1000000, /* multiplications that repay waking one */
};

typedef struct {
    int64_t a, b, c; /* where the three blocks start */
    int64_t is_first; /* so that it overwrites its block of C */
} term;

typedef struct {
    int64_t m, n, k, a_row, a_column, b_row, b_column, c_row;
    int64_t n_groups, n_terms; /* each group has this many terms, and no two groups share a block of C */
    const term *terms;
    float scale;
} plan;

typedef struct {
    _Alignas(64) float b[PACKED_VALUES];
    _Alignas(64) float a[PACKED_DEPTH * BAND_ROWS];
} workspace;

#define INLINE static inline __attribute__((always_inline))
#define STEPS(i, n, step) for (int64_t i = 0; i < (n); i += (step))
#define UNROLLED(i, n) _Pragma("GCC unroll 16") for (int i = 0; i < (n); i++)
#define AT(address) (*(vector *)(address))

INLINE int64_t least(int64_t a, int64_t b) { return a < b ? a : b; }
INLINE int64_t parts(int64_t size, int64_t part) { return (size + part - 1) / part; }
INLINE int vectors_for(int64_t columns) { return columns > 2 * LANES ? MOST_VECTORS : columns > LANES ? 2 : 1; }

/* Columns that lie far apart would push one another out of the cache. */
INLINE int packs_a(const plan *p) { return p->a_row == 1 && p->a_column > BAND_ROWS; }

INLINE void transpose(const float *from, int64_t from_step, float *to, int64_t to_step) {
    vector rows[LANES], zipped[LANES];
    UNROLLED(i, LANES) rows[i] = AT(from + i * from_step);
    UNROLLED(round, __builtin_ctz(LANES)) {
        UNROLLED(i, LANES / 2) {
            zipped[2 * i] = (vector)ZIP(rows[i], rows[i + LANES / 2], 0);
            zipped[2 * i + 1] = (vector)ZIP(rows[i], rows[i + LANES / 2], LANES / 2);
        }
        UNROLLED(i, LANES) rows[i] = zipped[i];
    }
    UNROLLED(i, LANES) AT(to + i * to_step) = rows[i];
}

/* Copy a block into rows that are `width` apart, and fill the rest of each with zeros. */
static void pack(const float *from, int64_t row, int64_t column, int64_t rows, int64_t columns, float *to,
                 int64_t width) {
    int64_t done_rows = 0, done_columns = columns / LANES * LANES;
    if (column == 1) {
        done_rows = rows;
        EACH(i, rows) STEPS(j, done_columns, LANES) AT(to + i * width + j) = AT(from + i * row + j);
    } else if (row == 1) {
        done_rows = rows / LANES * LANES;
        STEPS(j, done_columns, LANES) STEPS(i, done_rows, LANES) {
            transpose(from + i + j * column, column, to + i * width + j, width);
        }
    }
    if (done_rows == rows && done_columns == width) return;
    EACH(i, rows) {
        for (int64_t j = done_columns; j < width; j += LANES) AT(to + i * width + j) = (vector){0};
        for (int64_t j = i < done_rows ? done_columns : 0; j < columns; j++) {
            to[i * width + j] = from[i * row + j * column];
        }
    }
}

/* One tile of C. `start` holds what to add to it, in rows that are `start_row` apart, or is NULL. */
INLINE void tile(const int vectors, const plan *p, int64_t rows, int64_t columns, int64_t depth, const float *a,
                 int64_t a_row, int64_t a_column, const vector *b, const float *start, int64_t start_row, float *c) {
    vector sums[TILE_ROWS][MOST_VECTORS] = {0};
    const float *row_of_a[TILE_ROWS];
    UNROLLED(i, TILE_ROWS) row_of_a[i] = a + least(i, rows - 1) * a_row;
    const int64_t c_row = p->c_row;
    UNROLLED(i, TILE_ROWS) UNROLLED(v, vectors) __builtin_prefetch(c + i * c_row + v * LANES, 1);
    EACH(k, depth) UNROLLED(i, TILE_ROWS) {
        UNROLLED(v, vectors) sums[i][v] += row_of_a[i][k * a_column] * b[k * vectors + v];
    }
    const float scale = p->scale;
    if (columns == vectors * LANES) {
        UNROLLED(i, TILE_ROWS) if (i < rows) UNROLLED(v, vectors) {
            const vector before = start ? AT(start + i * start_row + v * LANES) : (vector){0};
            AT(c + i * c_row + v * LANES) = before + scale * sums[i][v];
        }
        return;
    }
    float spilled[TILE_ROWS][PANEL];
    UNROLLED(i, TILE_ROWS) UNROLLED(v, vectors) AT(spilled[i] + v * LANES) = scale * sums[i][v];
    EACH(i, rows) EACH(j, columns) c[i * c_row + j] = (start ? start[i * start_row + j] : 0) + spilled[i][j];
}

/* A band of C's rows, from the packed panels of B. */
static void band(const plan *p, int64_t rows, int64_t columns, int64_t depth, const float *a, const float *start,
                 int64_t start_row, float *c, workspace *own) {
    int64_t a_row = p->a_row, a_column = p->a_column;
    if (packs_a(p)) {
        const int64_t width = parts(rows, LANES) * LANES;
        pack(a, a_column, 1, depth, rows, own->a, width);
        a = own->a, a_column = width;
    }
    STEPS(j, columns, PANEL) STEPS(i, rows, TILE_ROWS) {
        const int64_t width = least(PANEL, columns - j);
#define TILE(vectors)                                                                                                  \
    tile(vectors, p, least(TILE_ROWS, rows - i), width, depth, a + i * a_row, a_row, a_column,                         \
         (const vector *)(own->b + j * depth), start ? start + i * start_row + j : 0, start_row, c + i * p->c_row + j)
        if (vectors_for(width) == 1) TILE(1);
        else if (vectors_for(width) == 2) TILE(2);
        else TILE(MOST_VECTORS);
    }
}

/* Some rows and columns of one group's blocks. Terms that follow one another and share B pack it once. */
static void task(const plan *p, const term *terms, int64_t rows, int64_t columns, const float *a, const float *b,
                 const float *bias, float *c) {
    static _Thread_local workspace space;
    workspace *own = &space;
    const int64_t room = PACKED_VALUES / (parts(columns, PANEL) * PANEL);
    const int64_t most_depth = least(room, packs_a(p) ? PACKED_DEPTH : MOST_DEPTH);
    STEPS(k, p->k, most_depth) EACH(t, p->n_terms) {
        const int64_t depth = least(most_depth, p->k - k);
        if (t == 0 || terms[t].b != terms[t - 1].b) STEPS(j, columns, PANEL) {
            const int64_t width = least(PANEL, columns - j);
            pack(b + terms[t].b + k * p->b_row + j * p->b_column, p->b_row, p->b_column, depth, width,
                 own->b + j * depth, vectors_for(width) * LANES);
        }
        const int is_first = terms[t].is_first && k == 0;
        STEPS(i, rows, BAND_ROWS) {
            float *sums = c + terms[t].c + i * p->c_row;
            band(p, least(BAND_ROWS, rows - i), columns, depth, a + terms[t].a + i * p->a_row + k * p->a_column,
                 is_first ? bias : sums, is_first ? 0 : p->c_row, sums, own);
        }
    }
}

/* `bias` is added once to each row of C, and may be NULL. */
void block_products(const plan *p, int64_t n_threads, const float *a, const float *b, const float *bias, float *c) {
    n_threads = least(n_threads, parts(p->n_groups * p->n_terms * p->m * p->n * p->k, WORK_A_THREAD));
    if (n_threads == 1 && p->n_groups == 1 && p->n <= MOST_COLUMNS) { /* even one thread takes microseconds to start */
        task(p, p->terms, p->m, p->n, a, b, bias, c);
        return;
    }
    const int64_t shares = parts(n_threads, p->n_groups), by_rows = p->m >= p->n;
    const int64_t rows = parts(p->m, by_rows ? shares : 1);
    const int64_t column_shares = by_rows ? 1 : shares;
    const int64_t column_parts = parts(p->n, column_shares * MOST_COLUMNS) * column_shares;
    const int64_t columns = parts(parts(p->n, column_parts), LANES) * LANES;
    const int64_t tall = parts(p->m, rows), wide = parts(p->n, columns);
#pragma omp parallel for schedule(guided) num_threads(n_threads)
    EACH(number, p->n_groups * tall * wide) {
        const int64_t group = number / (tall * wide), i = number / wide % tall * rows, j = number % wide * columns;
        task(p, p->terms + group * p->n_terms, least(rows, p->m - i), least(columns, p->n - j), a + i * p->a_row,
             b + j * p->b_column, bias ? bias + j : 0, c + i * p->c_row + j);
    }
}
