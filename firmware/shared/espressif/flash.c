/* The flash's pins, clock and read mode, for edge_esp_flash.c. The steps are those of ESP-IDF 5.5.1's
 * bootloader_support/bootloader_flash/src/bootloader_flash_config_esp32{c3,s3}.c, unless a comment names a file. */
#include "chip.h"

#ifdef EDGE_FLASH_MHZ
#define PLL_BUS_MHZ 80
#define DRIVE_STRENGTH 1

/* soc/esp32{c3,s3}/register/soc/spi_mem_reg.h. SPI0 serves the cache, and SPI1 takes commands. */
#define SPI(unit, offset) REG(0x60003000 - 0x1000 * (unit) + (offset))
#define SPI_MEM_CTRL(unit) SPI(unit, 0x08)
#define SPI_MEM_FDUMMY_OUT BIT(3)
#define SPI_MEM_Q_POL BIT(18)
#define SPI_MEM_D_POL BIT(19)
#define SPI_MEM_CTRL2(unit) SPI(unit, 0x10)
#define SPI_MEM_CS_SETUP_TIME UINT32_C(0x1F)
#define SPI_MEM_CS_HOLD_TIME (UINT32_C(0x1F) << 5)
#define SPI_MEM_USER(unit) SPI(unit, 0x18)
#define SPI_MEM_CS_HOLD_AND_SETUP (BIT(6) | BIT(7))

const struct edge_flash_port edge_board_flash_port = {
    &SPI(1, 0x00), &SPI_MEM_CTRL(1), &SPI_MEM_USER(1), &SPI(1, 0x20), &SPI(1, 0x24), &SPI(1, 0x28), &SPI(1, 0x58),
};

bool edge_board_flash_has_four_lines(void) {
    return true;
}

/* As bootloader_configure_spi_pins. eFuses may name five pads of six bits each, and WP's. Else they lie in a row. */
static void set_drive(uint32_t pads, uint32_t wp_pad) {
    for (uint32_t i = 0; i < 6; i++) {
        const uint32_t pad = !pads ? FIRST_FLASH_PAD + i : i < 5 ? pads >> 6 * i & 0x3F : wp_pad;

        if (pad <= LAST_PAD) {
            gpio_pad_set_drv(pad, DRIVE_STRENGTH);
        }
    }
}

void edge_board_flash_set(enum edge_flash_mode mode, uint32_t mhz, uint32_t id) {
    const uint32_t pads = ets_efuse_get_spiconfig(), wp_pad = ets_efuse_get_wp_pad();

    (void)id;
    set_drive(pads, wp_pad);
    esp_rom_spiflash_config_readmode(mode);
    if (mode == EDGE_FLASH_QIO || mode == EDGE_FLASH_QOUT) {
        esp_rom_spiflash_select_qio_pins((uint8_t)wp_pad, pads); /* As s_flash_set_qio_pins, in flash_qio_mode.c. */
    }
    for (uint8_t unit = 0; unit < 2; unit++) {
        /* ESP-IDF sets SPI1's clock later, in its flash driver. Here the commands need it slow. */
        esp_rom_spiflash_config_clk((uint8_t)(PLL_BUS_MHZ / mhz), unit);
        SPI_MEM_CTRL(unit) |= SPI_MEM_FDUMMY_OUT | SPI_MEM_D_POL | SPI_MEM_Q_POL; /* bootloader_flash_set_dummy_out */
        SPI_MEM_USER(unit) |= SPI_MEM_CS_HOLD_AND_SETUP; /* bootloader_flash_cs_timing_config */
        set_field(&SPI_MEM_CTRL2(unit), SPI_MEM_CS_HOLD_TIME, unit ? SPI1_CS_HOLD_TIME : 0);
        set_field(&SPI_MEM_CTRL2(unit), SPI_MEM_CS_SETUP_TIME, 0);
    }
    edge_esp_map_flash();
}
#endif
