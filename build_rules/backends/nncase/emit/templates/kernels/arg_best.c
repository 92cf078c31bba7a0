/* The index of the largest element, or with a `sign` of -1 the smallest. For the `last`, as in nncase, an element that
 * is within a millionth of the best so far ties with it. */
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
