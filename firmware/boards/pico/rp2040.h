/* The RP2040's registers, and the functions that this board's files share. Names and values are from the Pico SDK
 * 2.2.0, src/rp2040/hardware_regs. */
#ifndef EDGE_RP2040_H
#define EDGE_RP2040_H

#include "edge_cortex_m.h"

#define XOSC_MHZ 12

#define XIP_BASE 0x10000000
#define SRAM_BASE 0x20000000

/* Each register of a peripheral has further addresses, at which a write sets or clears bits. */
#define SET_BITS(reg) REG((uintptr_t)&(reg) + 0x2000)
#define CLEAR_BITS(reg) REG((uintptr_t)&(reg) + 0x3000)

#define TIMER_IRQ_3 3
#define USBCTRL_IRQ 5

#define CLK_REF_CTRL REG(0x40008030)
#define CLK_REF_SELECTED REG(0x40008038)
#define CLK_REF_FROM_XOSC 2
#define CLK_SYS_CTRL REG(0x4000803C)
#define CLK_SYS_SELECTED REG(0x40008044)
#define CLK_SYS_FROM_REF 0
#define CLK_SYS_FROM_AUX 1
#define CLK_PERI_CTRL REG(0x40008048)
#define CLK_USB_CTRL REG(0x40008054)
#define CLK_ENABLE BIT(11)

#define RESETS_RESET REG(0x4000C000)
#define RESETS_RESET_DONE REG(0x4000C008)
#define RESETS_PLL_SYS BIT(12)
#define RESETS_PLL_USB BIT(13)
#define RESETS_TIMER BIT(21)
#define RESETS_USBCTRL BIT(24)

#define PSM_WDSEL REG(0x40010008)
#define PSM_ALL_BUT_OSCILLATORS 0x1FFFC

#define XOSC_CTRL REG(0x40024000)
#define XOSC_CTRL_1_TO_15_MHZ 0xAA0
#define XOSC_CTRL_ENABLE 0xFAB000
#define XOSC_STATUS REG(0x40024004)
#define XOSC_STATUS_STABLE BIT(31)
#define XOSC_STARTUP REG(0x4002400C)

struct pll {
    uint32_t cs, pwr, fbdiv_int, prim;
};
#define PLL_SYS ((volatile struct pll *)0x40028000)
#define PLL_USB ((volatile struct pll *)0x4002C000)
#define PLL_CS_LOCK BIT(31)
#define PLL_PWR_PD BIT(0)
#define PLL_PWR_POSTDIVPD BIT(3)
#define PLL_PWR_VCOPD BIT(5)

#define TIMER_ALARM3 REG(0x4005401C)
#define TIMER_TIMERAWH REG(0x40054024)
#define TIMER_TIMERAWL REG(0x40054028)
#define TIMER_INTR REG(0x40054034)
#define TIMER_INTE REG(0x40054038)
#define TIMER_ALARM_3 BIT(3)

#define WATCHDOG_CTRL REG(0x40058000)
#define WATCHDOG_CTRL_TRIGGER BIT(31)
#define WATCHDOG_TICK REG(0x4005802C)
#define WATCHDOG_TICK_ENABLE BIT(9)

#define VREG REG(0x40064000)
#define VREG_EN_AT_1_15_V (12 << 4 | 1)

#define USB_ADDR_ENDP REG(0x50110000)
#define USB_MAIN_CTRL REG(0x50110040)
#define USB_MAIN_CTRL_CONTROLLER_EN BIT(0)
#define USB_SIE_CTRL REG(0x5011004C)
#define USB_SIE_CTRL_PULLUP_EN BIT(16)
#define USB_SIE_CTRL_EP0_INT_1BUF BIT(29)
#define USB_SIE_STATUS REG(0x50110050)
#define USB_SIE_STATUS_SETUP_REC BIT(17)
#define USB_SIE_STATUS_BUS_RESET BIT(19)
#define USB_BUFF_STATUS REG(0x50110058)
#define USB_EP_STALL_ARM REG(0x50110068)
#define USB_USB_MUXING REG(0x50110074)
#define USB_USB_MUXING_TO_PHY BIT(0)
#define USB_USB_MUXING_SOFTCON BIT(3)
#define USB_USB_PWR REG(0x50110078)
#define USB_USB_PWR_VBUS_DETECT BIT(2)
#define USB_USB_PWR_VBUS_DETECT_OVERRIDE_EN BIT(3)
#define USB_INTE REG(0x50110090)
#define USB_INTE_BUFF_STATUS BIT(4)
#define USB_INTE_BUS_RESET BIT(12)
#define USB_INTE_SETUP_REQ BIT(16)

/* The USB controller's own RAM: see hardware/structs/usb_dpram.h. Pipe 2n is endpoint n IN, and 2n + 1 is its OUT. */
#define USBCTRL_DPRAM_BASE 0x50100000
#define EP_CTRL(pipe) REG(USBCTRL_DPRAM_BASE + 4 * (pipe))
#define EP_CTRL_BUFFER_TYPE_LSB 26
#define EP_CTRL_INTERRUPT_PER_BUFFER BIT(29)
#define EP_CTRL_ENABLE BIT(31)
#define USB_BUF_CTRL(pipe) REG(USBCTRL_DPRAM_BASE + 0x80 + 4 * (pipe))
#define USB_BUF_CTRL_LEN_MASK 0x3FF
#define USB_BUF_CTRL_AVAIL BIT(10)
#define USB_BUF_CTRL_STALL BIT(11)
#define USB_BUF_CTRL_DATA1_PID BIT(13)
#define USB_BUF_CTRL_FULL BIT(15)

/* A debugger's restart leaves the peripherals as they were, so each is reset before it is used. */
static inline void reset_peripherals(uint32_t peripherals) {
    SET_BITS(RESETS_RESET) = peripherals;
    CLEAR_BITS(RESETS_RESET) = peripherals;
    wait_for(&RESETS_RESET_DONE, peripherals, peripherals);
}

void edge_rp2040_start_clocks(void);
_Noreturn void edge_rp2040_restart(void);
_Noreturn void edge_rp2040_enter_bootloader(void);

#endif
