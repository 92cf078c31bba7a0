"""The mistakes in start-up code that each chip's emulator looks for, as the firmware turns the cache on."""

WATCHDOG_RUNS = "the start-up code leaves a watchdog running, which would reset a real chip"
CACHE_IS_CUT_OFF = "the start-up code turns the cache on without connecting it to the flash"
