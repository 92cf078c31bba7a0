static inline float dot(float sum, const float *row, const float *column, int count, int column_step)
{
    for (int i = 0; i < count; i++) {
        sum += row[i] * column[i * column_step];
    }
    return sum;
}
