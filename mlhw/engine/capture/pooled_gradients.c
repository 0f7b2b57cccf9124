/* The gradients of a convolution whose output was max-pooled.
 *
 * Only each window's maximum gets a gradient, and after a ReLU only if it was positive. A dense kernel multiplies all
 * those zeros; this one lists the other values and visits only them. Every tensor is float32 and channels-last.
 *
 * The sizes come as macros, so that the inner loops unroll into registers:
 *   C, H, W         the input's channels, height and width      BLOCK   channels handled at once; it divides C
 *   O, OW           the convolution's channels and width        PLACES  pooled values of one channel of one image
 *   KH, KW          the kernel      SH, SW  its strides         PH, PW  its padding
 */
#include <stdlib.h>
#include <string.h>

enum {
    REGISTERS = LANES == 16 ? 32 : 16,
    ROW = KW * BLOCK, /* one row of the kernel meets this many adjacent floats */
    SPAN = ROW <= 4 || LANES == 4 ? 4 : ROW <= 8 ? 8 : LANES,
    VECTORS = (ROW + SPAN - 1) / SPAN, /* lanes past ROW hold zero weights, and their sums are never read */
    ROWS = KH * VECTORS <= REGISTERS - 4 ? KH : 1, /* kernel rows that fit in registers together */
    FILTER = KH * VECTORS * SPAN,
    PACKED = C / BLOCK * O * FILTER,
    PITCH = (W + 2 * PW) * BLOCK,
    PLANE = (H + 2 * PH) * PITCH + VECTORS * SPAN,
};

typedef float span __attribute__((vector_size(SPAN * sizeof(float)), aligned(sizeof(float)), may_alias));
typedef struct { uint32_t offset; float gradient; } entry;

/* One thread's working memory. The planes hold one block of one image, with its padding. */
typedef struct {
    _Alignas(64) float weights[PACKED];
    _Alignas(64) float weight_sums[PACKED];
    _Alignas(64) float input[PLANE];
    _Alignas(64) float input_sums[PLANE];
    float bias_sums[O];
    int count[O];
    entry entries[O][PLACES + 1];
} workspace;

#define EACH_VECTOR _Pragma("GCC unroll 16") EACH(r, ROWS) _Pragma("GCC unroll 32") EACH(v, VECTORS)
#define AT(plane, r, v) (*(span *)((plane) + (r) * PITCH + (v) * SPAN))

static inline int64_t packed_at(int64_t o, int64_t row, int64_t column, int64_t block) {
    return (block * O + o) * FILTER + row * VECTORS * SPAN + column * BLOCK;
}

static void list_entries(workspace *restrict own, const float *gradient, int64_t channel_stride, int64_t place_stride,
                         const float *pooled, const int64_t *maxima) {
    memset(own->count, 0, sizeof own->count);
    EACH(p, PLACES) {
        float values[O];
        uint32_t offsets[O];
        EACH(o, O) values[o] = gradient[o * channel_stride + p * place_stride];
        if (pooled) EACH(o, O) values[o] = pooled[p * O + o] <= 0 ? 0 : values[o];
        EACH(o, O) {
            uint32_t at = maxima[p * O + o];
            offsets[o] = at / OW * SH * PITCH + at % OW * SW * BLOCK;
            own->bias_sums[o] += values[o];
        }
        EACH(o, O) { /* no branch: which values are zero is as good as random */
            own->entries[o][own->count[o]] = (entry){offsets[o], values[o]};
            own->count[o] += values[o] != 0;
        }
    }
}

static void add_to_weights(workspace *restrict own, int64_t block) {
    EACH(o, O) for (int top = 0; top < KH; top += ROWS) {
        span *stored = (span *)(own->weight_sums + packed_at(o, top, 0, block)), sums[ROWS][VECTORS];
        EACH_VECTOR sums[r][v] = stored[r * VECTORS + v];
        for (const entry *e = own->entries[o], *end = e + own->count[o]; e < end; e++) {
            const float *patch = own->input + e->offset + top * PITCH, gradient = e->gradient;
            EACH_VECTOR sums[r][v] += gradient * AT(patch, r, v);
        }
        EACH_VECTOR stored[r * VECTORS + v] = sums[r][v];
    }
}

static void add_to_input(workspace *restrict own, int64_t block) {
    memset(own->input_sums, 0, sizeof own->input_sums);
    EACH(o, O) for (int top = 0; top < KH; top += ROWS) {
        span *stored = (span *)(own->weights + packed_at(o, top, 0, block)), weights[ROWS][VECTORS];
        EACH_VECTOR weights[r][v] = stored[r * VECTORS + v];
        for (const entry *e = own->entries[o], *end = e + own->count[o]; e < end; e++) {
            float *patch = own->input_sums + e->offset + top * PITCH, gradient = e->gradient;
            EACH_VECTOR AT(patch, r, v) += gradient * weights[r][v];
        }
    }
}

/* `pooled` is NULL without a ReLU, and `of_input` when it is not wanted. Returns 1 if memory ran out. */
int pooled_gradients(int64_t n_images, int64_t n_threads, const float *gradient, int64_t channel_stride,
                     int64_t place_stride, const float *pooled, const int64_t *maxima, const float *input,
                     const float *weight, float *of_input, float *of_weight, float *of_bias) {
    workspace *spaces = aligned_alloc(64, n_threads * sizeof(workspace));
    if (!spaces) return 1;
#pragma omp parallel num_threads(n_threads)
    {
        workspace *own = spaces + omp_get_thread_num();
        const int team = omp_get_num_threads();
        memset(own, 0, sizeof *own);
        if (of_input) EACH(o, O) EACH(i, KH) EACH(j, KW) EACH(b, C / BLOCK)
            memcpy(own->weights + packed_at(o, i, j, b), weight + ((o * KH + i) * KW + j) * C + b * BLOCK, 4 * BLOCK);

#pragma omp for schedule(static) /* so that sums always add up in the same order */
        EACH(n, n_images) {
            const int64_t first = n * O * PLACES;
            list_entries(own, gradient + first, channel_stride, place_stride, pooled ? pooled + first : NULL,
                         maxima + first);
            EACH(b, C / BLOCK) {
                const int64_t outer = n * H * W * C + b * BLOCK, inner = PH * PITCH + PW * BLOCK;
                EACH(i, H) EACH(j, W)
                    memcpy(own->input + inner + i * PITCH + j * BLOCK, input + outer + (i * W + j) * C, 4 * BLOCK);
                add_to_weights(own, b);
                if (!of_input) continue;
                add_to_input(own, b);
                EACH(i, H) EACH(j, W)
                    memcpy(of_input + outer + (i * W + j) * C, own->input_sums + inner + i * PITCH + j * BLOCK, 4 * BLOCK);
            }
        }

#pragma omp for schedule(static)
        EACH(o, O) {
            memset(of_weight + o * KH * KW * C, 0, 4 * KH * KW * C);
            of_bias[o] = 0;
            EACH(t, team) {
                of_bias[o] += spaces[t].bias_sums[o];
                EACH(i, KH) EACH(j, KW) EACH(b, C / BLOCK) EACH(c, BLOCK)
                    of_weight[((o * KH + i) * KW + j) * C + b * BLOCK + c] +=
                        spaces[t].weight_sums[packed_at(o, i, j, b) + c];
            }
        }
    }
    free(spaces);
    return 0;
}
