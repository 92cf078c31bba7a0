/* Initialises the chip after its boot ROM, which has copied the whole firmware into RAM. */
#include "k210.h"

void edge_board_init(void) {
    edge_k210_start_clocks();
    edge_k210_start_uart();
    edge_k210_start_kpu();
}
