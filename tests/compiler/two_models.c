/* Uses two models at once through their headers alone. It is built as C and as C++. */
#include "m_2nd_net.h"
#include "wake_word.h"
#include "wake_word.h"

#include <stdio.h>
#include <string.h>

int main(void)
{
    const int shape[WAKE_WORD_INPUT_0_RANK] = WAKE_WORD_INPUT_0_SHAPE;
    WAKE_WORD_INPUT_0_TYPE *first = (WAKE_WORD_INPUT_0_TYPE *)wake_word_input(0);
    M_2ND_NET_INPUT_0_TYPE *second = (M_2ND_NET_INPUT_0_TYPE *)m_2nd_net_input(0);

    printf("shape %d %d\n", shape[0], shape[1]);
    printf("counts %d %d\n", WAKE_WORD_INPUT_COUNT, WAKE_WORD_OUTPUT_COUNT);
    printf("sizes %d %d\n", M_2ND_NET_INPUT_0_ELEMENTS, M_2ND_NET_INPUT_0_BYTES);
    printf("quantisation %g %d\n", (double)WAKE_WORD_INPUT_0_SCALE, -WAKE_WORD_INPUT_0_ZERO_POINT);
    printf("null %d %d %d\n", !wake_word_input(1), !wake_word_input(-1), !wake_word_output(1));

    memset(first, 9, WAKE_WORD_INPUT_0_BYTES);
    for (int i = 0; i < M_2ND_NET_INPUT_0_ELEMENTS; ++i) {
        second[i] = 0.5f;
    }
    wake_word_reset();
    if (wake_word_run() != 0 || m_2nd_net_run() != 0) {
        return 1;
    }
    printf("first %d\n", *(const WAKE_WORD_OUTPUT_0_TYPE *)wake_word_output(0));
    printf("second %.3f\n", (double)*(const M_2ND_NET_OUTPUT_0_TYPE *)m_2nd_net_output(0));
    return 0;
}
