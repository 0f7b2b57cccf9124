/* What mlhw's C code shares. It is put in front of each file as that is compiled. */
#include <stdint.h>

#ifdef _OPENMP
#include <omp.h>
#else /* the pragmas are ignored, and one thread does all the work */
#define omp_get_thread_num() 0
#define omp_get_num_threads() 1
#endif

#if defined(__AVX512F__)
#define LANES 16
#elif defined(__AVX__)
#define LANES 8
#else
#define LANES 4
#endif
typedef float vector __attribute__((vector_size(LANES * 4), aligned(4), may_alias));

#define EACH(i, n) for (int64_t i = 0; i < (n); i++)

/* The function of block_products.c, which is built apart and called by its address. */
typedef void products(const void *plan, int64_t n_threads, const float *a, const float *b, const float *bias, float *c);

/* e^x for x of at most 0, to within 3 parts in 10^7. Unlike the C library's, it lets a loop be vectorised. */
static inline float exp_of_nonpositive(float x) {
    union { float value; uint32_t bits; } shifted = {x * 1.44269504f + 0x1.8p23f}, power;
    const float n = shifted.value - 0x1.8p23f; /* x / ln 2, rounded, which is also in the low bits */
    const float r = x - n * 0.693359375f + n * 2.12194440e-4f;
    const float tail = 1 / 24.f + r * (1 / 120.f + r * (1 / 720.f));
    const float series = 1 + r * (1 + r * (1 / 2.f + r * (1 / 6.f + r * tail)));
    power.bits = (shifted.bits + 127) << 23;
    return x < -87 ? 0 : series * power.value;
}
