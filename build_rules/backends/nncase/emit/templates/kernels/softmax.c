static void softmax(float *y, int y_step, const float *x, int x_step, int count, float beta)
{
    float largest = x[0], sum = 0;

    for (int i = 1; i < count; i++) {
        largest = MAX(largest, x[i * x_step]);
    }
    for (int i = 0; i < count; i++) {
        y[i * y_step] = expf((x[i * x_step] - largest) * beta);
        sum += y[i * y_step];
    }
    for (int i = 0; i < count; i++) {
        y[i * y_step] /= sum;
    }
}
