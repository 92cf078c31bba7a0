/* Computes one output channel from `depth` input channels, `step` elements apart. Inlining makes the sizes constant. */
static inline __attribute__((always_inline)) void convolve(
    float *y, const float *x, const float *weights, float bias, int depth, int step, const sliding *window,
    float low, float high)
{
    const sweep *rows = &window->rows, *columns = &window->columns;

    for (int row = 0; row < rows->outputs; row++) {
        const taps down = taps_at(rows, row);

        for (int column = 0; column < columns->outputs; column++) {
            const taps across = taps_at(columns, column);
            float sum = bias;

            for (int channel = 0; channel < depth; channel++) {
                for (int i = down.first; i < down.stop; i++) {
                    const float *line = x + channel * step + tap_offset(rows, down, i);
                    const float *factors = weights + (channel * rows->size + i) * columns->size;

                    for (int j = across.first; j < across.stop; j++) {
                        sum += line[tap_offset(columns, across, j)] * factors[j];
                    }
                }
            }
            y[row * rows->output_step + column * columns->output_step] = clamp(sum, low, high);
        }
    }
}
