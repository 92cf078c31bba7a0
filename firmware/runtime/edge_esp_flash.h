/* Sets the mode and the clock of an Espressif chip's flash. It is compiled only if the target chooses either, and then
 * EDGE_FLASH_MODE and EDGE_FLASH_MHZ are defined. Otherwise the flash stays as the ROM has set it up. */
#ifndef EDGE_ESP_FLASH_H
#define EDGE_ESP_FLASH_H

#include <stdbool.h>
#include <stdint.h>

/* In the order of esp_rom_spiflash_read_mode_t, in ESP-IDF 5.5.1's esp_rom/include/esp_rom_spiflash.h. */
enum edge_flash_mode { EDGE_FLASH_QIO, EDGE_FLASH_QOUT, EDGE_FLASH_DIO, EDGE_FLASH_DOUT };

/* The registers of SPI1, through which commands reach the flash. */
struct edge_flash_port {
    volatile uint32_t *cmd, *ctrl, *user, *user2, *mosi_dlen, *miso_dlen, *w0;
};

/* A board supplies these three. */
extern const struct edge_flash_port edge_board_flash_port;
bool edge_board_flash_has_four_lines(void);
/* Sets up the pins and the controller, and maps the flash with an empty cache. `id` is 0 while it is unknown. */
void edge_board_flash_set(enum edge_flash_mode mode, uint32_t mhz, uint32_t id);

/* Call this with the flash mapped, but still with the clock and the settings by which the ROM has loaded the image. */
void edge_flash_remember(const volatile uint32_t *window);

/* Then call this, once the console works. If the flash reads differently with the target's settings, it takes slower
 * ones, and says so. */
void edge_flash_start(void);

#endif
