/* Resizes a frame to the same bytes as Pillow's bilinear filter, in a fixed amount of memory.
 *
 * Pillow resamples one axis, rounds to 8 bits, and then resamples the other. Here the target is made in strips across
 * that first axis. A strip is as wide as its weights, and the lines under one window of the second axis, have room.
 */

#define FRAME_TAPS 160
#define FRAME_STRIP 64
#define FRAME_HALF (UINT32_C(1) << (FRAME_WEIGHT_BITS - 1))

/* The file that includes this one defines it. A grey pixel has three equal channels. */
static inline void frame_store(void *picture, int y, int x, const uint8_t rgb[3]);

typedef struct {
    const frame_source *frame;
    void *picture;
    int channels, along; /* `along` is the first axis. */
    frame_axis first, second;
} frame_job;

static struct {
    uint32_t first_weights[FRAME_TAPS], second_weights[FRAME_TAPS];
    uint8_t starts[FRAME_STRIP], taps[FRAME_STRIP]; /* Of each of the strip's windows. */
    uint8_t line[3 * FRAME_TAPS], ring[3 * FRAME_TAPS];
} frame_scratch;

/* With so few taps, the weights cannot add up to a result above 255. */
static inline void frame_blend(
    const uint8_t *from, int step, const uint32_t *weight, const uint32_t *end, int channels, uint8_t *to)
{
    uint32_t red = FRAME_HALF, green = FRAME_HALF, blue = FRAME_HALF;

    for (;; from += step) {
        red += from[0] * *weight;
        if (channels == 3) {
            green += from[1] * *weight;
            blue += from[2] * *weight;
        }
        if (++weight == end) {
            break;
        }
    }
    to[0] = (uint8_t)(red >> FRAME_WEIGHT_BITS);
    if (channels == 3) {
        to[1] = (uint8_t)(green >> FRAME_WEIGHT_BITS);
        to[2] = (uint8_t)(blue >> FRAME_WEIGHT_BITS);
    }
}

/* Resamples one line of a strip along the first axis. */
static inline void frame_blend_line(const uint8_t *line, int width, int channels, uint8_t *to)
{
    const uint32_t *weights = frame_scratch.first_weights;

    for (int i = 0; i < width; ++i, to += channels) {
        const uint32_t *end = weights + frame_scratch.taps[i];
        frame_blend(line + channels * frame_scratch.starts[i], channels, weights, end, channels, to);
        weights = end;
    }
}

/* Resamples the ring's lines along the second axis, and stores the result from (x, y) on. */
static inline void frame_blend_ring(const frame_job *job, int width, int channels, int x, int y)
{
    const uint32_t *weights = frame_scratch.second_weights, *end = weights + job->second.most_taps;
    const int down = job->along;
    void *picture = job->picture;

    for (int i = 0; i < width; ++i, x += 1 - down, y += down) {
        uint8_t rgb[3];

        frame_blend(frame_scratch.ring + channels * i, channels * width, weights, end, channels, rgb);
        if (channels == 1) {
            rgb[1] = rgb[2] = rgb[0];
        }
        frame_store(picture, y, x, rgb);
    }
}

/* Makes the pixels of the first axis's next `width` windows. */
static void frame_strip(frame_job *job, int width)
{
    frame_axis *first = &job->first, second = job->second;
    const int at = first->span.at + first->index + 1, lines = second.most_taps;
    int start = 0;

    for (int i = 0, used = 0; i < width; ++i) {
        frame_next_window(first);
        start = i ? start : first->first;
        frame_scratch.starts[i] = (uint8_t)(first->first - start);
        frame_scratch.taps[i] = (uint8_t)first->taps;
        for (int tap = 0; tap < first->taps; ++tap) {
            frame_scratch.first_weights[used++] = frame_weight(first, tap);
        }
    }
    const int length = first->first + first->taps - start;

    /* Line n lies in row n % lines of the ring, and so does its weight. */
    for (int i = 0, next = 0; i < second.span.count; ++i) {
        frame_next_window(&second);
        for (int tap = 0, row = second.first % lines; tap < lines; ++tap, row = row + 1 < lines ? row + 1 : 0) {
            frame_scratch.second_weights[row] = tap < second.taps ? frame_weight(&second, tap) : 0;
            if (tap < second.taps && second.first + tap >= next) {
                const uint8_t *line = frame_line(
                    job->frame, job->along, second.first + tap, start, length, job->channels, frame_scratch.line);

                /* A constant number of channels gives each case a loop of its own. */
                if (job->channels == 3) {
                    frame_blend_line(line, width, 3, frame_scratch.ring + 3 * width * row);
                } else {
                    frame_blend_line(line, width, 1, frame_scratch.ring + width * row);
                }
                next = second.first + tap + 1;
            }
        }
        const int x = job->along ? second.span.at + i : at, y = job->along ? at : second.span.at + i;
        if (job->channels == 3) {
            frame_blend_ring(job, width, 3, x, y);
        } else {
            frame_blend_ring(job, width, 1, x, y);
        }
    }
}

/* Makes the pixels of the first axis's next window, if a window has more than FRAME_TAPS. It stores no weights. */
static void frame_strip_slowly(frame_job *job)
{
    frame_axis *first = &job->first, second = job->second;

    frame_next_window(first);
    for (int i = 0; i < second.span.count; ++i) {
        int32_t totals[3] = {FRAME_HALF, FRAME_HALF, FRAME_HALF};
        uint8_t rgb[3];

        frame_next_window(&second);
        for (int line = 0; line < second.taps; ++line) {
            const int32_t line_weight = (int32_t)frame_weight(&second, line);
            int32_t sums[3] = {FRAME_HALF, FRAME_HALF, FRAME_HALF};

            for (int tap = 0; tap < first->taps; ++tap) {
                const int32_t weight = (int32_t)frame_weight(first, tap);
                const uint8_t *pixel =
                    frame_line(job->frame, job->along, second.first + line, first->first + tap, 1, job->channels, rgb);

                for (int channel = 0; channel < job->channels; ++channel) {
                    sums[channel] += pixel[channel] * weight;
                }
            }
            for (int channel = 0; channel < job->channels; ++channel) {
                totals[channel] += frame_clamp(sums[channel], FRAME_WEIGHT_BITS) * line_weight;
            }
        }
        for (int channel = 0; channel < 3; ++channel) {
            rgb[channel] = frame_clamp(totals[job->channels == 3 ? channel : 0], FRAME_WEIGHT_BITS);
        }
        const int at[2] = {first->span.at + first->index, second.span.at + i};
        frame_store(job->picture, at[1 - job->along], at[job->along], rgb);
    }
}

/* Makes the target from a frame that is only cut or padded. */
static void frame_copy(const frame_source *frame, const frame_span spans[2], int channels, void *picture)
{
    const int green = channels == 3, blue = 2 * green, left = (int)spans[0].start, top = (int)spans[1].start;

    for (int y = 0; y < spans[1].count; ++y) {
        for (int x = 0; x < spans[0].count;) {
            const int count = spans[0].count - x < FRAME_TAPS ? spans[0].count - x : FRAME_TAPS;
            const uint8_t *pixel = frame_line(frame, 0, top + y, left + x, count, channels, frame_scratch.line);

            for (const int end = x + count; x < end; ++x, pixel += channels) {
                const uint8_t rgb[3] = {pixel[0], pixel[green], pixel[blue]};
                frame_store(picture, spans[1].at + y, spans[0].at + x, rgb);
            }
        }
    }
}

static bool frame_is_unscaled(frame_span span)
{
    return span.start == (float)(int)span.start && span.end - span.start == (float)span.count;
}

static void frame_fill_border(const frame_target *target, const frame_span spans[2], void *picture)
{
    const uint8_t fill[3] = {target->fill, target->fill, target->fill};

    for (int y = 0; y < target->size[1]; ++y) {
        const bool is_bar = y < spans[1].at || y >= spans[1].at + spans[1].count;

        for (int x = 0; x < target->size[0]; ++x) {
            x += !is_bar && x == spans[0].at ? spans[0].count : 0;
            if (x < target->size[0]) {
                frame_store(picture, y, x, fill);
            }
        }
    }
}

static void frame_resize(const frame_source *frame, const frame_target *target, void *picture)
{
    const int channels = frame->format == EDGE_GRAY ? 1 : target->channels;
    frame_span spans[2];

    frame_place(target, frame->size, spans);
    if (target->letterbox) {
        frame_fill_border(target, spans, picture);
    }
    if (spans[0].count == 0 || spans[1].count == 0) {
        return;
    }
    if (frame_is_unscaled(spans[0]) && frame_is_unscaled(spans[1])) {
        frame_copy(frame, spans, channels, picture);
        return;
    }
    /* The order of the axes affects the rounding. This is Pillow 13's rule. */
    const int64_t lost_columns = frame->size[0] - spans[0].count, lost_rows = frame->size[1] - spans[1].count;
    const int along = lost_rows > 0 && lost_rows > 2 * lost_columns;
    frame_job job = {
        .frame = frame,
        .picture = picture,
        .channels = channels,
        .along = along,
        .first = frame_start_axis(spans[along], frame->size[along]),
        .second = frame_start_axis(spans[1 - along], frame->size[1 - along]),
    };
    const int room = FRAME_TAPS / (job.first.most_taps > job.second.most_taps ? job.first : job.second).most_taps;
    const int widest = room < FRAME_STRIP ? room : FRAME_STRIP;

    for (int left; (left = spans[along].count - job.first.index - 1) > 0;) {
        if (widest) {
            frame_strip(&job, left < widest ? left : widest);
        } else {
            frame_strip_slowly(&job);
        }
    }
}
