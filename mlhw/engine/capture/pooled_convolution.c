/* A convolution, 2×2 max-pooling and perhaps a ReLU in one pass, so that the convolution's output never leaves the
 * registers. Every tensor is channels-last, and the results are those of PyTorch's three kernels.
 *
 * The sizes are macros, as in pooled_gradients.c; TALL and WIDE are the pooled height and width, and RELU is 0 or 1.
 * O is a multiple of 16.
 */
#include <stdlib.h>
#include <string.h>

enum {
    MOST_VECTORS = LANES == 16 ? 4 : 2,
    VECTORS = O % (MOST_VECTORS * LANES) == 0 ? MOST_VECTORS : O % (2 * LANES) == 0 ? 2 : 1,
    GROUP = VECTORS * LANES, /* output channels computed together, for each of a window's four places */
    ROW = KW * C,
    PITCH = (W + 2 * PW) * C,
};

typedef int32_t integers __attribute__((vector_size(LANES * 4)));
typedef int64_t long_integers __attribute__((vector_size(LANES * 8), aligned(8), may_alias));

typedef struct {
    _Alignas(64) float weights[O / GROUP][KH * ROW][GROUP];
    _Alignas(64) float input[(H + 2 * PH) * PITCH]; /* one image, with its padding */
} workspace;

#define EACH_SUM _Pragma("GCC unroll 4") EACH(k, 4) _Pragma("GCC unroll 4") EACH(v, VECTORS)
#define CHOOSE(mask, yes, no) (((mask) & (integers)(yes)) | (~(mask) & (integers)(no)))

static inline void one_window(const float *patch, const float *weights, const float *bias, int32_t corner,
                              float *pooled, int64_t *maxima) {
    vector sums[4][VECTORS];
    EACH_SUM sums[k][v] = (vector){0};
    EACH(i, KH) EACH(j, ROW) {
        const vector *taps = (const vector *)(weights + (i * ROW + j) * GROUP);
        EACH_SUM sums[k][v] += patch[(i + k / 2 * SH) * PITCH + k % 2 * SW * C + j] * taps[v];
    }
    if (bias) EACH_SUM sums[k][v] += ((const vector *)bias)[v];
    _Pragma("GCC unroll 4") EACH(v, VECTORS) {
        vector best = sums[0][v];
        integers at = (integers){0} + corner;
        _Pragma("GCC unroll 3") for (int k = 1; k < 4; k++) {
            /* As in PyTorch, the first of equal values wins, and so does NaN. */
            const integers wins = (sums[k][v] > best) | (sums[k][v] != sums[k][v]);
            best = (vector)CHOOSE(wins, sums[k][v], best);
            at = CHOOSE(wins, (integers){0} + (corner + k / 2 * OW + k % 2), at);
        }
        ((vector *)pooled)[v] = RELU ? (vector)(~(best < 0) & (integers)best) : best;
        ((long_integers *)maxima)[v] = __builtin_convertvector(at, long_integers);
    }
}

/* `bias` may be NULL. Returns 1 if memory ran out. */
int pooled_convolution(int64_t n_images, int64_t n_threads, const float *input, const float *weight, const float *bias,
                       float *pooled, int64_t *maxima) {
    workspace *spaces = aligned_alloc(64, n_threads * sizeof(workspace));
    if (!spaces) return 1;
#pragma omp parallel num_threads(n_threads)
    {
        workspace *own = spaces + omp_get_thread_num();
        memset(own->input, 0, sizeof own->input);
        EACH(o, O) EACH(j, KH * ROW) own->weights[o / GROUP][j][o % GROUP] = weight[o * KH * ROW + j];
#pragma omp for schedule(dynamic)
        EACH(n, n_images) {
            EACH(i, H) memcpy(own->input + (i + PH) * PITCH + PW * C, input + (n * H + i) * W * C, 4 * W * C);
            EACH(g, O / GROUP) EACH(i, TALL) EACH(j, WIDE) {
                const int64_t first = ((n * TALL + i) * WIDE + j) * O + g * GROUP;
                one_window(own->input + 2 * (i * SH * PITCH + j * SW * C), own->weights[g][0],
                           bias ? bias + g * GROUP : NULL, 2 * (i * OW + j), pooled + first, maxima + first);
            }
        }
    }
    free(spaces);
    return 0;
}
