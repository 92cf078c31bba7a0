/* The flash's pins, clock and read mode, for edge_esp_flash.c. The steps are those of ESP-IDF 5.5.1's
 * bootloader_support/bootloader_flash/src/bootloader_flash_config_esp32.c, unless a comment names another file. */
#include "esp32.h"

#ifdef EDGE_FLASH_MHZ
#define PLL_BUS_MHZ 80
#define FLASH_ID_GD25LQ32C 0xC86016

/* soc/esp32/register/soc/spi_reg.h. SPI0 serves the cache, and SPI1 takes commands. */
#define SPI(unit, offset) REG(0x3FF43000 - 0x1000 * (unit) + (offset))
#define SPI_CTRL(unit) SPI(unit, 0x08)
#define SPI_FASTRD_MODE BIT(13)
#define SPI_FREAD_DUAL BIT(14)
#define SPI_FREAD_QUAD BIT(20)
#define SPI_FREAD_DIO BIT(23)
#define SPI_FREAD_QIO BIT(24)
#define SPI_CTRL2(unit) SPI(unit, 0x14)
#define SPI_SETUP_AND_HOLD_TIMES UINT32_C(0xFF)
#define SPI_HOLD_TIME_OF_1 BIT(4)
#define SPI_CLOCK(unit) SPI(unit, 0x18)
#define SPI_CLK_EQU_SYSCLK BIT(31)
#define SPI_USER(unit) SPI(unit, 0x1C)
#define SPI_CS_HOLD_AND_SETUP (BIT(4) | BIT(5))
#define SPI_USR_MOSI BIT(27)
#define SPI_USR_MISO_DUMMY_AND_ADDR (BIT(28) | BIT(29) | BIT(30))
#define SPI_USER1(unit) SPI(unit, 0x20)
#define SPI_USR_ADDR_BITLEN (UINT32_C(0x3F) << 26)
#define SPI_USR_DUMMY_CYCLELEN UINT32_C(0xFF)
#define SPI_USER2(unit) SPI(unit, 0x24)
#define SPI_USR_COMMAND_VALUE UINT32_C(0xFFFF)
#define SPI_IS_BUSY(unit) (SPI(unit, 0xF8) & 7)

/* gpio_reg.h, io_mux_reg.h and efuse_reg.h, in the same folder. */
#define GPIO_ENABLE_W1TS REG(0x3FF44024)
#define GPIO_FUNC_IN_SEL_CFG(signal) REG(0x3FF44130 + 4 * (signal))
#define GPIO_SIG_IN_SEL BIT(7)
#define GPIO_FUNC_OUT_SEL_CFG(pin) REG(0x3FF44530 + 4 * (pin))
#define IO_MUX(offset) REG(0x3FF49000 + (offset))
#define IO_MUX_SD_CLK IO_MUX(0x60)
#define FUN_DRV (UINT32_C(3) << 10)
#define MCU_SEL (UINT32_C(7) << 12)
enum { FUNC_SD_CLK_SPICLK = 1, PIN_FUNC_GPIO = 2 };
#define EFUSE_CHIP_PACKAGE(word3) (((word3) >> 9 & 7) | ((word3) >> 2 & 1) << 3)
#define EFUSE_SPI_PAD_CONFIG (REG(0x3FF5A014) & 0xFFFFF)
enum { D2WDQ5 = 2, U4WDH = 4, PICOD4 = 5, PICOV302 = 6 };

/* soc/esp32/include/soc/spi_pins.h and gpio_sig_map.h: Q, D, HD, WP, and the chip select, which is no input. */
static const struct {
    uint8_t pin, signal, io_mux;
    bool is_input;
} lines[] = {{7, 1, 0x64, true}, {8, 2, 0x68, true}, {9, 3, 0x54, true}, {10, 4, 0x58, true}, {11, 5, 0x5C, false}};

/* spi_cache_mode_switch in esp_rom/patches/esp_rom_spiflash.c. The lengths, each less 1, are from
 * esp_rom/esp32/include/esp32/rom/spi_flash.h. */
static const struct {
    uint32_t bit;
    uint8_t command, address_bits, dummy_cycles;
} modes[] = {
    [EDGE_FLASH_QIO] = {SPI_FREAD_QIO, 0xEB, 31, 3},
    [EDGE_FLASH_QOUT] = {SPI_FREAD_QUAD, 0x6B, 23, 7},
    [EDGE_FLASH_DIO] = {SPI_FREAD_DIO, 0xBB, 27, 1},
    [EDGE_FLASH_DOUT] = {SPI_FREAD_DUAL, 0x3B, 23, 7},
};

const struct edge_flash_port edge_board_flash_port = {
    &SPI(1, 0x00), &SPI_CTRL(1), &SPI_USER(1), &SPI_USER2(1), &SPI(1, 0x28), &SPI(1, 0x2C), &SPI(1, 0x80),
};

/* If the flash is in the chip's package, or eFuses name its pins, the ROM has connected two data lines. ESP-IDF then
 * has the ROM connect the other two, by a routine that call0 code cannot call, and whose source is not published. */
bool edge_board_flash_has_four_lines(void) {
    const uint32_t word3 = EFUSE_BLK0_RDATA3, package = EFUSE_CHIP_PACKAGE(word3);

    return !EFUSE_SPI_PAD_CONFIG && package != D2WDQ5 && package != U4WDH && package != PICOD4 && package != PICOV302;
}

/* As bootloader_flash_gpio_config: the clock keeps its own pad, and the rest goes through the GPIO matrix. */
static void connect_pins(uint32_t mhz, uint32_t id) {
    const bool needs_full_drive = id == FLASH_ID_GD25LQ32C;

    for (size_t i = 0; edge_board_flash_has_four_lines() && i < sizeof lines / sizeof *lines; i++) {
        GPIO_FUNC_OUT_SEL_CFG(lines[i].pin) = lines[i].signal;
        GPIO_ENABLE_W1TS = BIT(lines[i].pin);
        if (lines[i].is_input) {
            GPIO_FUNC_IN_SEL_CFG(lines[i].signal) = GPIO_SIG_IN_SEL | lines[i].pin;
        }
        set_field(&IO_MUX(lines[i].io_mux), MCU_SEL, PIN_FUNC_GPIO);
        if (needs_full_drive) {
            set_field(&IO_MUX(lines[i].io_mux), FUN_DRV, 3);
        }
    }
    if (edge_board_flash_has_four_lines()) {
        set_field(&IO_MUX_SD_CLK, MCU_SEL, FUNC_SD_CLK_SPICLK);
    }
    set_field(&IO_MUX_SD_CLK, FUN_DRV, mhz == PLL_BUS_MHZ || needs_full_drive ? 3 : 2);
}

void edge_board_flash_set(enum edge_flash_mode mode, uint32_t mhz, uint32_t id) {
    const uint32_t divider = PLL_BUS_MHZ / mhz;
    /* As spi_flash_ll_calculate_clock_reg, in hal/esp32/include/hal/spi_flash_ll.h. */
    const uint32_t counts = (divider - 1) << 12 | (divider / 2 - 1) << 6 | (divider - 1);
    /* On the crystal, the bus and so the flash run at half their rates. */
    const uint32_t real_mhz = edge_cpu_mhz() == CRYSTAL_MHZ ? mhz / 2 : mhz;
    /* As bootloader_flash_dummy_config: the matrix delays the data by two cycles at 80 MHz, and by one at 40. */
    const uint32_t delay = real_mhz / 40;

    while (SPI_IS_BUSY(0) || SPI_IS_BUSY(1)) {
    }
    connect_pins(mhz, id);
    for (int unit = 0; unit < 2; unit++) {
        SPI_CLOCK(unit) = divider == 1 ? SPI_CLK_EQU_SYSCLK : counts;
        SPI_USER(unit) |= SPI_CS_HOLD_AND_SETUP; /* As bootloader_flash_cs_timing_config. */
        set_field(&SPI_CTRL2(unit), SPI_SETUP_AND_HOLD_TIMES, SPI_HOLD_TIME_OF_1);
        SPI_CTRL(unit) &= ~(SPI_FREAD_QIO | SPI_FREAD_QUAD | SPI_FREAD_DIO | SPI_FREAD_DUAL);
        SPI_CTRL(unit) |= SPI_FASTRD_MODE | modes[mode].bit;
    }
    SPI_USER(0) = (SPI_USER(0) & ~SPI_USR_MOSI) | SPI_USR_MISO_DUMMY_AND_ADDR;
    set_field(&SPI_USER1(0), SPI_USR_ADDR_BITLEN, modes[mode].address_bits);
    set_field(&SPI_USER1(0), SPI_USR_DUMMY_CYCLELEN, modes[mode].dummy_cycles + delay);
    set_field(&SPI_USER2(0), SPI_USR_COMMAND_VALUE, modes[mode].command);
    edge_esp32_map_flash();
}
#endif
