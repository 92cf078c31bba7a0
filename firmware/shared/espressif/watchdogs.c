#include "chip.h"

/* The ROM leaves the watchdogs running when it boots from flash, and expects a bootloader to feed them. */
void edge_esp_stop_watchdogs(void) {
    RTC_CNTL_WDTWPROTECT = WDT_WKEY_VALUE;
    RTC_CNTL_WDTCONFIG0 = 0;
    RTC_CNTL_WDTWPROTECT = 0;
    TIMG0_WDTWPROTECT = WDT_WKEY_VALUE;
    TIMG0_WDTCONFIG0 = TIMG_WDT_CONF_UPDATE_EN;
    TIMG0_WDTWPROTECT = 0;
    RTC_CNTL_SWD_WPROTECT = SWD_WKEY_VALUE;
    RTC_CNTL_SWD_CONF |= RTC_CNTL_SWD_AUTO_FEED_EN;
    RTC_CNTL_SWD_WPROTECT = 0;
}
