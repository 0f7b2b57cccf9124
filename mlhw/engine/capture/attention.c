/* Attention, one head at a time, so that its scores stay in the cache between the products and the softmax.
 *
 * The sizes are macros: SAMPLES, HEADS, QUERIES and KEYS. Each plan is for one head's product, in the order of use.
 */
typedef struct {
    float *start; /* NULL for a mask that there is not */
    int64_t sample, head, row, column;
} tensor;

#define HEAD(t) (t->start + n / HEADS * t->sample + n % HEADS * t->head)

static void softmax(float *restrict row) {
    float most = -__builtin_inff(), sum = 0;
#pragma omp simd reduction(max : most)
    EACH(j, KEYS) most = row[j] > most ? row[j] : most;
    if (most == -__builtin_inff()) most = 0; /* every key is hidden, and PyTorch then gives zeros */
#pragma omp simd reduction(+ : sum)
    EACH(j, KEYS) sum += row[j] = exp_below_1(row[j] - most);
    const float scale = sum == 0 ? 0 : 1 / sum;
    EACH(j, KEYS) row[j] *= scale;
}

void forward(products *multiply, void **plans, int64_t n_threads, tensor *query, tensor *key, tensor *value,
             tensor *mask, tensor *probabilities, tensor *output) {
#pragma omp parallel for schedule(guided) num_threads(n_threads)
    EACH(n, SAMPLES * HEADS) {
        float *scores = HEAD(probabilities);
        multiply(plans[0], 1, HEAD(query), HEAD(key), 0, scores);
        EACH(i, QUERIES) {
            if (mask->start) EACH(j, KEYS) scores[i * KEYS + j] += HEAD(mask)[i * mask->row + j * mask->column];
            softmax(scores + i * KEYS);
        }
        multiply(plans[1], 1, scores, HEAD(value), 0, HEAD(output));
    }
}

/* `scratch` has room for one head's scores for each thread. */
void backward(products *multiply, void **plans, int64_t n_threads, tensor *gradient, tensor *query, tensor *key,
              tensor *value, tensor *probabilities, tensor *scratch, tensor *of_query, tensor *of_key,
              tensor *of_value) {
#pragma omp parallel for schedule(guided) num_threads(n_threads)
    EACH(n, SAMPLES * HEADS) {
        float *of_scores = scratch->start + omp_get_thread_num() * scratch->sample;
        multiply(plans[0], 1, HEAD(probabilities), HEAD(gradient), 0, HEAD(of_value));
        multiply(plans[1], 1, HEAD(gradient), HEAD(value), 0, of_scores);
        EACH(i, QUERIES) {
            const float *restrict shares = HEAD(probabilities) + i * KEYS;
            float *restrict row = of_scores + i * KEYS, mean = 0;
#pragma omp simd reduction(+ : mean)
            EACH(j, KEYS) mean += row[j] * shares[j];
            EACH(j, KEYS) row[j] = (row[j] - mean) * shares[j];
        }
        multiply(plans[2], 1, of_scores, HEAD(key), 0, HEAD(of_query));
        multiply(plans[3], 1, of_scores, HEAD(query), 0, HEAD(of_key));
    }
}
