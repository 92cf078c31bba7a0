static void normalise(float *y, const float *x, const float *scale, const float *bias, int count, float epsilon)
{
    float mean = 0, variance = 0;

    for (int i = 0; i < count; i++) {
        mean += x[i] / count;
    }
    for (int i = 0; i < count; i++) {
        variance += (x[i] - mean) * (x[i] - mean) / count;
    }
    const float deviation = sqrtf(variance + epsilon);

    for (int i = 0; i < count; i++) {
        y[i] = (x[i] - mean) / deviation * scale[i] + bias[i];
    }
}
