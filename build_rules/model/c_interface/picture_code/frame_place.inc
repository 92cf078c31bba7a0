/* Where a frame lies in the model's picture. The arithmetic is that of Pillow's ImageOps.fit and ImageOps.pad. */

typedef struct {
    int size[2]; /* The width and the height. */
    int channels;
    bool crop, letterbox, centred;
    uint8_t fill;
} frame_target;

/* Along one axis, the frame from `start` to `end` becomes `count` of the target's pixels, from `at` on. */
typedef struct {
    float start, end;
    int at, count;
} frame_span;

/* No compiler may fuse this product with a sum, which would round differently. */
static double frame_times(double a, double b)
{
    const volatile double product = a * b;
    return product;
}

/* Rounds halves to even, as Python does. */
static int frame_round(double value)
{
    const int whole = (int)value;
    return whole + (whole & 1 ? value >= whole + 0.5 : value > whole + 0.5);
}

static void frame_place(const frame_target *target, const int size[2], frame_span spans[2])
{
    for (int axis = 0; axis < 2; ++axis) {
        spans[axis] = (frame_span){0, (float)size[axis], 0, target->size[axis]};
    }
    if (!target->crop && !target->letterbox) {
        return;
    }
    const double given = (double)size[0] / size[1], wanted = (double)target->size[0] / target->size[1];
    const int longer = given > wanted ? 0 : 1, shorter = 1 - longer;

    if (given != wanted && target->crop) {
        const double kept = longer ? size[0] / wanted : frame_times(wanted, size[1]);
        const double start = (size[longer] - kept) / 2;
        spans[longer].start = (float)start;
        spans[longer].end = (float)(start + kept);
    } else if (given != wanted) {
        const int count = frame_round(frame_times((double)size[shorter] / size[longer], target->size[longer]));
        spans[shorter].count = count;
        spans[shorter].at = target->centred ? frame_round((target->size[shorter] - count) / 2.0) : 0;
    }
}
