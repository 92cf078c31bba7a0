typedef enum { POOL_MEAN, POOL_MIN, POOL_MAX, POOL_SUM } pooling;

/* Pools one channel. A mean does not count the padding. Inlining makes each layer's sizes constant. */
static inline __attribute__((always_inline)) void pool(
    float *y, const float *x, pooling kind, float start, const sliding *window, float low, float high)
{
    const sweep *rows = &window->rows, *columns = &window->columns;

    for (int row = 0; row < rows->outputs; row++) {
        const taps down = taps_at(rows, row);

        for (int column = 0; column < columns->outputs; column++) {
            const taps across = taps_at(columns, column);
            float value = start;

            for (int i = down.first; i < down.stop; i++) {
                for (int j = across.first; j < across.stop; j++) {
                    const float tap = x[tap_offset(rows, down, i) + tap_offset(columns, across, j)];

                    value = kind == POOL_MIN ? MIN(value, tap) : kind == POOL_MAX ? MAX(value, tap) : value + tap;
                }
            }
            if (kind == POOL_MEAN) {
                value /= (down.stop - down.first) * (across.stop - across.first);
            }
            y[row * rows->output_step + column * columns->output_step] = clamp(value, low, high);
        }
    }
}
