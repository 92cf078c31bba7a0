/* The weights of Pillow's bilinear filter: precompute_coeffs in src/libImaging/Resample.c.
 *
 * A target pixel is a weighted mean of a window of the frame's pixels, called its taps. Pillow computes the weights in
 * doubles, which are slow on most microcontrollers. Here they are exact fractions of integers. Doubles decide only a
 * weight so close to a half that their rounding errors could tip it.
 */

#define FRAME_WEIGHT_BITS 22
#define FRAME_MOST_UNITS 0x1p39f /* So that a distance, shifted by FRAME_WEIGHT_BITS + 1, fits 64 bits. */

/* One axis, and its current window. Distances are in a unit that makes them all whole numbers. */
typedef struct {
    frame_span span;
    int size, most_taps;
    int64_t pitch, step; /* From one of the frame's pixels to the next, and from one window to the next. */
    int64_t reach; /* The distance from a window's centre at which the weight falls to 0. */
    uint64_t doubt; /* How far the error of a position can move the dividend of a weight. */

    int index, first, taps;
    int64_t offset; /* From the window's centre to its first tap. */
    uint64_t total; /* The sum of frame_share() over its taps. */
} frame_axis;

/* Returns an axis that stands before its first window. */
static frame_axis frame_start_axis(frame_span span, int size)
{
    frame_axis axis = {.span = span, .size = size, .index = -1};
    float start = span.start, length = span.end - span.start, pitch = 2.0f * (float)span.count;
    bool is_whole;

    while (!(is_whole = start == (float)(int64_t)start && length == (float)(int64_t)length) &&
           2 * length < FRAME_MOST_UNITS && pitch < FRAME_MOST_UNITS) {
        start *= 2;
        length *= 2;
        pitch *= 2;
    }
    axis.pitch = (int64_t)pitch;
    axis.step = 2 * (int64_t)length;
    axis.reach = axis.step > axis.pitch ? axis.step : axis.pitch;
    axis.most_taps = (int)((2 * axis.reach + axis.pitch - 1) / axis.pitch);
    axis.offset = (axis.pitch + axis.step) / 2 - 2 * (int64_t)start * span.count;
    axis.doubt = ((uint64_t)axis.pitch * (uint64_t)size >> 24) + (is_whole ? 0 : (uint64_t)span.count << 27);
    return axis;
}

static inline uint64_t frame_share(const frame_axis *axis, int64_t distance)
{
    return (uint64_t)(distance < 0 ? axis->reach + distance : axis->reach - distance);
}

static void frame_next_window(frame_axis *axis)
{
    ++axis->index;
    for (axis->offset -= axis->step; axis->offset <= -axis->reach; axis->offset += axis->pitch) {
        ++axis->first;
    }
    const int left = axis->size - axis->first;
    uint64_t total = 0;
    int taps = 0;

    for (int64_t distance = axis->offset; distance < axis->reach && taps < left; distance += axis->pitch, ++taps) {
        total += frame_share(axis, distance);
    }
    axis->taps = taps;
    axis->total = total;
}

static uint32_t frame_weight_in_doubles(const frame_axis *axis, int tap)
{
    const double scale = (double)(axis->span.end - axis->span.start) / axis->span.count, reach = scale > 1 ? scale : 1;
    const double centre = (double)axis->span.start + frame_times(axis->index + 0.5, scale), slope = 1 / reach;
    const int first = (int)(centre - reach + 0.5), end = (int)(centre + reach + 0.5);
    double own = 0, total = 0;

    for (int at = first > 0 ? first : 0; at < end && at < axis->size; ++at) {
        const double distance = frame_times(at - centre + 0.5, slope);
        const double share = distance < 0 ? 1 + distance : 1 - distance;

        total += share > 0 ? share : 0;
        own = at == axis->first + tap && share > 0 ? share : own;
    }
    return (uint32_t)(int32_t)(0.5 + own / total * (1 << FRAME_WEIGHT_BITS));
}

static uint32_t frame_weight(const frame_axis *axis, int tap)
{
    const uint64_t share = frame_share(axis, axis->offset + tap * axis->pitch), divisor = 2 * axis->total;
    const uint64_t dividend = (share << (FRAME_WEIGHT_BITS + 1)) + axis->total;
    uint64_t rest;
    uint32_t weight;

    if (divisor >> 21) {
        weight = (uint32_t)(dividend / divisor);
        rest = dividend - weight * divisor;
    } else { /* The usual case: a long division in two digits, which takes only 32 bits. */
        const uint32_t high = (uint32_t)(dividend >> 11), small = (uint32_t)divisor;
        const uint32_t low = high % small << 11 | ((uint32_t)dividend & 0x7FF);

        weight = high / small << 11 | low / small;
        rest = low % small;
    }
    const uint64_t doubt = axis->doubt + (divisor >> 26) + 1;

    return rest > doubt && divisor - rest > doubt ? weight : frame_weight_in_doubles(axis, tap);
}
