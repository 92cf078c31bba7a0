#define MIN(a, b) ((b) < (a) ? (b) : (a))
#define MAX(a, b) ((a) < (b) ? (b) : (a))

static inline float clamp(float value, float low, float high)
{
    return MAX(MIN(value, high), low);
}

static inline long saturate(long value, long low, long high)
{
    return MAX(MIN(value, high), low);
}
