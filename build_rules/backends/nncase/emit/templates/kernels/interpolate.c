/* The value between four corners, at a fraction of the way down and across. */
static inline float between(
    float top_left, float bottom_left, float top_right, float bottom_right, float down, float across)
{
    return top_left * ((1 - down) * (1 - across)) + bottom_left * (down * (1 - across))
        + top_right * ((1 - down) * across) + bottom_right * (down * across);
}

#define INTERPOLATE(plane, top, bottom, down, left, right, across) \
    between((plane)[top + left], (plane)[bottom + left], (plane)[top + right], (plane)[bottom + right], down, across)
