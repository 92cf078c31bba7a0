/* How a window moves along one axis of a channel. Steps are in elements, and `padding` precedes the first input. */
typedef struct {
    int inputs, input_step, outputs, output_step;
    int size, stride, dilation, padding;
} sweep;

typedef struct {
    sweep rows, columns;
} sliding;

/* Taps `first` to `stop` - 1 of a window fall inside the input. `origin` is the input index of tap 0. */
typedef struct {
    int origin, first, stop;
} taps;

static inline taps taps_at(const sweep *axis, int output)
{
    const int origin = output * axis->stride - axis->padding;
    const int first = (axis->dilation - 1 - origin) / axis->dilation;
    const int stop = (axis->dilation - 1 - origin + axis->inputs) / axis->dilation;

    return (taps){origin, MAX(first, 0), MIN(stop, axis->size)};
}

static inline int tap_offset(const sweep *axis, taps inside, int tap)
{
    return (inside.origin + tap * axis->dilation) * axis->input_step;
}
