/* The interface between the runtime and a board.
 *
 * A board's folder supplies the edge_board_* functions below, and edge_cycles() and edge_cpu_mhz() from edge.h. Its
 * linker script defines the symbols that edge_start.c and edge_reserve.S use. Its sources are compiled with
 * EDGE_CPU_MHZ and EDGE_BAUD defined. If its board.toml lists flash_modes, see edge_esp_flash.h too. */
#ifndef EDGE_BOARD_H
#define EDGE_BOARD_H

#include <stddef.h>
#include <stdint.h>

#include "edge.h"

/* Sets up the clocks and the console, and maps the flash. Before that, only the runtime's constants can be read. */
void edge_board_init(void);

/* Waits until the console has received a byte. Then reads up to `size` bytes, and returns how many it read. */
size_t edge_board_read(void *data, size_t size);

void edge_board_write(const void *data, size_t size);

_Noreturn void edge_board_halt(void);

/* The runtime supplies the rest. */

/* The board's reset code jumps here once it has set up a stack. */
_Noreturn void edge_start(void);

/* Reports a CPU exception, and halts. `caller` is the value of the return-address register at the exception. */
_Noreturn void edge_fault(const char *cause, uint32_t code, uintptr_t pc, uintptr_t address, uintptr_t caller);

#endif
