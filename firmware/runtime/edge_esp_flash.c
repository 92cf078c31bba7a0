/* The steps are those of ESP-IDF 5.5.1's bootloader, in bootloader_support/bootloader_flash/src/. */
#include "edge_esp_flash.h"

#ifdef EDGE_FLASH_MHZ
#include "edge_board.h"
#include "edge_console.h"

#define SLOWEST_MHZ 20
#define PAGE_WORDS (0x10000 / 4)
#define MOST_POLLS 500000 /* Half a second or more. A flash takes tens of milliseconds to write its status. */

/* These bits are the same on each chip: soc/esp32/register/soc/spi_reg.h, soc/esp32c3/register/soc/spi_mem_reg.h. */
#define SPI_USR (UINT32_C(1) << 18)
#define SPI_WP_REG (UINT32_C(1) << 21)
#define SPI_USR_COMMAND (UINT32_C(1) << 31)
#define SPI_USR_MISO (UINT32_C(1) << 28)
#define SPI_USR_MOSI (UINT32_C(1) << 27)
#define SPI_USR_PHASES (UINT32_C(0x1F) << 27)
#define SPI_USR_COMMAND_OF_8_BITS (UINT32_C(7) << 28)

/* ../include/bootloader_flash_priv.h */
enum command { WRSR = 0x01, WRDI = 0x04, RDSR = 0x05, WREN = 0x06, WRSR2 = 0x31, RDSR2 = 0x35, RDID = 0x9F };
#define STATUS_BUSY 1

/* Where a flash keeps its quad-enable bit, and how that is written. */
enum quad_enable { UNTOUCHED, BIT_6, BIT_9_WITH_WRSR, BIT_9_WITH_WRSR2 };

/* From flash_qio_mode.c. The first that matches applies. */
static const struct {
    uint32_t id, mask;
    enum quad_enable way;
} vendors[] = {
    {0xC22000, 0xFFFF00, BIT_6},           /* Macronix */
    {0x9D4000, 0xFFCF00, BIT_6},           /* ISSI */
    {0xEF4000, 0xFFFF00, BIT_9_WITH_WRSR}, /* Winbond */
    {0xC86000, 0xFFFF00, BIT_9_WITH_WRSR}, /* GigaDevice, at 1.8 V */
    {0xCD6000, 0xFFFF00, BIT_9_WITH_WRSR}, /* TH */
    {0x203817, 0xFFFFFF, UNTOUCHED},       /* XM25QU64A. ESP-IDF sets its bit in the one-time-programmable mode. */
    {0x000000, 0xFF0000, UNTOUCHED},       /* This and the next: no answer. */
    {0xFF0000, 0xFF0000, UNTOUCHED},
    {0x000000, 0x000000, BIT_9_WITH_WRSR2},
};

static const volatile uint32_t *first_page;
static uint32_t expected;

/* As bootloader_flash_execute_command_common, in bootloader_flash.c. At the slowest clock it needs no dummy cycles. */
static uint32_t send(enum command command, uint32_t data, uint32_t bits_out, uint32_t bits_in) {
    const struct edge_flash_port *spi = &edge_board_flash_port;
    const uint32_t ctrl = *spi->ctrl, user = *spi->user, user2 = *spi->user2;
    const uint32_t phases = SPI_USR_COMMAND | (bits_out ? SPI_USR_MOSI : 0) | (bits_in ? SPI_USR_MISO : 0);

    *spi->ctrl = SPI_WP_REG;
    *spi->user = (user & ~SPI_USR_PHASES) | phases;
    *spi->user2 = SPI_USR_COMMAND_OF_8_BITS | command;
    *spi->mosi_dlen = bits_out ? bits_out - 1 : 0;
    *spi->miso_dlen = bits_in ? bits_in - 1 : 0;
    *spi->w0 = data;
    *spi->cmd = SPI_USR;
    while (*spi->cmd & SPI_USR) {
    }
    *spi->ctrl = ctrl;
    *spi->user = user;
    *spi->user2 = user2;
    return *spi->w0 & ((UINT32_C(1) << bits_in) - 1);
}

static uint32_t read_id(void) {
    const uint32_t id = send(RDID, 0, 0, 24);

    return (id & 0xFF) << 16 | (id & 0xFF00) | id >> 16;
}

static uint32_t read_status(enum quad_enable way) {
    for (uint32_t polls = 0; polls < MOST_POLLS && send(RDSR, 0, 0, 8) & STATUS_BUSY; polls++) {
    }
    return send(RDSR, 0, 0, 8) | (way == BIT_6 ? 0 : send(RDSR2, 0, 0, 8) << 8);
}

/* As enable_qio_mode, in flash_qio_mode.c. The bit outlasts the power, so it is written only once. */
static bool enable_quad(uint32_t id) {
    size_t vendor = 0;

    while ((id & vendors[vendor].mask) != vendors[vendor].id) {
        vendor++;
    }
    const enum quad_enable way = vendors[vendor].way;

    if (way == UNTOUCHED) {
        return false;
    }
    const uint32_t bit = way == BIT_6 ? 1 << 6 : 1 << 9, status = read_status(way);

    if (status & bit) {
        return true;
    }
    send(WREN, 0, 0, 0);
    if (way == BIT_9_WITH_WRSR2) {
        send(WRSR2, (status | bit) >> 8, 8, 0);
    } else {
        send(WRSR, status | bit, way == BIT_6 ? 8 : 16, 0);
    }
    const bool enabled = read_status(way) & bit;

    send(WRDI, 0, 0, 0);
    return enabled;
}

/* FNV-1a, on words. The page is larger than the cache, so every word comes from the flash. */
static uint32_t digest(void) {
    uint32_t hash = 2166136261u;

    for (size_t i = 0; first_page && i < PAGE_WORDS; i++) {
        hash = (hash ^ first_page[i]) * 16777619u;
        hash ^= hash >> 15; /* A multiplication alone would never carry an error in a high bit down. */
    }
    return hash;
}

static bool reads_well(enum edge_flash_mode mode, uint32_t mhz, uint32_t id) {
    edge_board_flash_set(mode, mhz, id);
    return digest() == expected;
}

void edge_flash_remember(const volatile uint32_t *window) {
    extern char __flash_pages[];
    const volatile uintptr_t pages = (uintptr_t)__flash_pages; /* A compiler takes a symbol's address for non-zero. */

    first_page = pages ? window : NULL;
    expected = digest();
}

void edge_flash_start(void) {
    const enum edge_flash_mode dual = EDGE_FLASH_MODE == EDGE_FLASH_DOUT ? EDGE_FLASH_DOUT : EDGE_FLASH_DIO;
    const bool answers = reads_well(dual, SLOWEST_MHZ, 0);
    const uint32_t id = answers ? read_id() : 0;

    if (EDGE_FLASH_MODE != dual && edge_board_flash_has_four_lines() && enable_quad(id) &&
        reads_well(EDGE_FLASH_MODE, EDGE_FLASH_MHZ, id)) {
        return;
    }
    for (uint32_t mhz = EDGE_FLASH_MHZ;; mhz = mhz > 2 * SLOWEST_MHZ ? 2 * SLOWEST_MHZ : SLOWEST_MHZ) {
        if (reads_well(dual, mhz, id)) {
            if (dual != EDGE_FLASH_MODE || mhz != EDGE_FLASH_MHZ) {
                edge_say("flash: the target's settings do not work here, so it runs in %s at %u MHz (flash id 0x%x)",
                         dual == EDGE_FLASH_DIO ? "dio" : "dout", (unsigned)mhz, (unsigned)id);
            }
            return;
        }
        if (mhz == SLOWEST_MHZ) {
            edge_fault("the flash cannot be read; remove flash_mode and flash_mhz from the target", 0, 0, 0, 0);
        }
    }
}
#endif
