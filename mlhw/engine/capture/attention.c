/* Attention, one head at a time, so that its scores stay in the cache between the products and the softmax.
 *
 * The sizes are macros: SAMPLES, HEADS, QUERIES and KEYS. Each plan is for one head's product, in the order of use.
 * Scores are held with a row for each key, so that the softmax adds up whole vectors and never across one.
 */
typedef struct {
    float *start; /* NULL for a mask that there is not */
    int64_t sample, head, row, column;
} tensor;

#define HEAD(t) (t->start + n / HEADS * t->sample + n % HEADS * t->head)
#define EACH_SCORE EACH(j, KEYS) EACH(i, QUERIES)

static void softmax(float (*restrict scores)[QUERIES]) {
    float most[QUERIES], sums[QUERIES] = {0};
    EACH(i, QUERIES) most[i] = -__FLT_MAX__;
    EACH_SCORE most[i] = scores[j][i] > most[i] ? scores[j][i] : most[i];
    EACH_SCORE sums[i] += scores[j][i] = exp_of_nonpositive(scores[j][i] - most[i]);
    EACH(i, QUERIES) sums[i] = sums[i] == 0 ? 0 : 1 / sums[i]; /* if every key is hidden, PyTorch gives zeros */
    EACH_SCORE scores[j][i] *= sums[i];
}

static void softmax_backward(float (*restrict gradient)[QUERIES], float (*restrict shares)[QUERIES]) {
    float means[QUERIES] = {0};
    EACH_SCORE means[i] += gradient[j][i] * shares[j][i];
    EACH_SCORE gradient[j][i] = (gradient[j][i] - means[i]) * shares[j][i];
}

void forward(products *multiply, void **plans, int64_t n_threads, tensor *query, tensor *key, tensor *value,
             tensor *mask, tensor *probabilities, tensor *output) {
#pragma omp parallel for schedule(guided) num_threads(n_threads)
    EACH(n, SAMPLES * HEADS) {
        float *scores = HEAD(probabilities);
        multiply(plans[0], 1, HEAD(key), HEAD(query), 0, scores);
        if (mask->start) EACH_SCORE scores[j * QUERIES + i] += HEAD(mask)[i * mask->row + j * mask->column];
        softmax((void *)scores);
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
        multiply(plans[1], 1, HEAD(value), HEAD(gradient), 0, of_scores);
        softmax_backward((void *)of_scores, (void *)HEAD(probabilities));
        multiply(plans[2], 1, of_scores, HEAD(key), 0, HEAD(of_query));
        multiply(plans[3], 1, of_scores, HEAD(query), 0, HEAD(of_key));
    }
}
