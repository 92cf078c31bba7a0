/* Converts a line of a camera's frame to RGB or grey. */

typedef struct {
    const uint8_t *pixels;
    int size[2];
    size_t steps[2]; /* The bytes from one column to the next, and from one row to the next. */
    edge_pixel_format format;
} frame_source;

static inline uint8_t frame_clamp(int32_t value, int fraction_bits)
{
    const uint32_t whole = (uint32_t)value >> fraction_bits;
    return whole <= 255 ? (uint8_t)whole : value < 0 ? 0 : 255;
}

/* The products equal v * 255 / 31 and v * 255 / 63, which is how Pillow reads a picture of 16-bit pixels. */
static void frame_from_rgb565(const uint8_t *high, const uint8_t *low, size_t step, uint8_t *rgb, const uint8_t *end)
{
    for (size_t at = 0; rgb != end; rgb += 3, at += step) {
        const uint32_t pixel = (uint32_t)high[at] << 8 | low[at];

        rgb[0] = (uint8_t)((pixel >> 11) * 1053 >> 7);
        rgb[1] = (uint8_t)((pixel >> 5 & 63) * 4145 >> 10);
        rgb[2] = (uint8_t)((pixel & 31) * 1053 >> 7);
    }
}

/* BT.601 with 20 fraction bits. With Y from 16, it equals OpenCV's COLOR_YUV2RGB_YUYV. */
typedef struct {
    int32_t black, gain, v_red, v_green, u_green, u_blue;
} frame_yuv;

/* Two pixels of a row share a U and a V. `x_step` is 1 along a row, and 0 down a column. */
static void frame_from_yuv422(const uint8_t *from, size_t step, int x, int x_step, bool is_full, uint8_t *rgb, int count)
{
    static const frame_yuv ranges[] = {
        {16, 1220542, 1673527, 852492, 409993, 2116026},
        {0, 1048576, 1470104, 748826, 360853, 1858077},
    };
    const frame_yuv range = ranges[is_full];
    const uint8_t *const end = rgb + 3 * count;

    for (bool is_second = x & 1;; is_second = is_second && !x_step) {
        const int32_t u = from[is_second ? -1 : 1] - 128, v = from[is_second ? 1 : 3] - 128, half = 1 << 19;
        const int32_t red = half + range.v_red * v, blue = half + range.u_blue * u;
        const int32_t green = half - range.v_green * v - range.u_green * u;

        for (int left = is_second ? 1 : 1 + x_step; left > 0; --left, from += step) {
            const int32_t y = *from > range.black ? (*from - range.black) * range.gain : 0;

            rgb[0] = frame_clamp(y + red, 20);
            rgb[1] = frame_clamp(y + green, 20);
            rgb[2] = frame_clamp(y + blue, 20);
            if ((rgb += 3) == end) {
                return;
            }
        }
    }
}

/* Returns `count` pixels of a row if `axis` is 0, or of a column if it is 1. `buffer` has room for them as RGB. */
static const uint8_t *frame_line(
    const frame_source *frame, int axis, int line, int first, int count, int channels, uint8_t *buffer)
{
    const size_t step = frame->steps[axis];
    const uint8_t *from = frame->pixels + (size_t)line * frame->steps[1 - axis] + (size_t)first * step, *rgb = buffer;
    const edge_pixel_format format = frame->format;

    if (format == EDGE_GRAY) {
        for (int i = 0; step != 1 && i < count; ++i) {
            buffer[i] = from[(size_t)i * step];
        }
        return step == 1 ? from : buffer;
    }
    if (format == EDGE_RGB565_BE || format == EDGE_RGB565_LE) {
        const int high = format == EDGE_RGB565_LE;
        frame_from_rgb565(from + high, from + 1 - high, step, buffer, buffer + 3 * count);
    } else if (format == EDGE_YUV422 || format == EDGE_YUV422_FULL) {
        frame_from_yuv422(from, step, axis ? line : first, 1 - axis, format == EDGE_YUV422_FULL, buffer, count);
    } else if (format == EDGE_RGB888 && step == 3) {
        rgb = from;
    } else {
        const int red = format == EDGE_RGB888 ? 0 : 2;
        for (int i = 0; i < count; ++i) {
            const uint8_t *pixel = from + (size_t)i * step;
            buffer[3 * i] = pixel[red];
            buffer[3 * i + 1] = pixel[1];
            buffer[3 * i + 2] = pixel[2 - red];
        }
    }
    if (channels == 3) {
        return rgb;
    }
    /* The luma of BT.601, as Pillow's convert("L") rounds it. */
    for (int i = 0; i < count; ++i, rgb += 3) {
        buffer[i] = (uint8_t)((rgb[0] * 19595 + rgb[1] * 38470 + rgb[2] * 7471 + 0x8000) >> 16);
    }
    return buffer;
}
