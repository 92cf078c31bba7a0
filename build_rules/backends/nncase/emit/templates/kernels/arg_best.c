/* Returns the index of the largest element, or of the smallest if `sign` is -1. If `last` is set, a tie goes to the
 * later element. As in nncase, elements within 1e-6 of each other then count as a tie. */
static int arg_best(const float *x, int count, int step, float sign, int last)
{
    float best = sign * x[0];
    int found = 0;

    for (int i = 1; i < count; i++) {
        const float value = sign * x[i * step];

        if (value > best || (last && best - value < 1e-6f)) {
            best = MAX(best, value);
            found = i;
        }
    }
    return found;
}
