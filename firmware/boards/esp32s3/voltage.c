/* The voltages of the digital core and of the RTC, from the calibration that the factory leaves in the eFuses. The
 * rules and the constants are those of ESP-IDF 5.5.1: esp_hw_support/port/esp32s3/rtc_init.c and include/soc/rtc.h. */
#include "chip.h"

/* soc/esp32s3/include/soc/regi2c_dig_reg.h */
#define I2C_DIG_REG 0x6D
#define I2C_DIG_REG_HOSTID 1
enum { EXT_RTC_DREG = 4, EXT_DIG_DREG = 6, XPD_REGS = 13 };

/* Voltages are in units of 0.1 mV. */
#define MOST_CORE_VOLTAGE 13000
#define MOST_RTC_SHORTFALL 250

/* A regulator's voltage is linear in its setting. */
typedef struct {
    int32_t at_20, slope;
} regulator;

static int32_t from_sign_and_magnitude(uint32_t field, uint32_t sign) {
    return field & sign ? -(int32_t)(field - sign) : (int32_t)field;
}

static regulator calibrated(regulator typical, uint32_t offset_efuse, uint32_t slope_efuse) {
    return (regulator){typical.at_20 + 20 * from_sign_and_magnitude(offset_efuse, BIT(7)),
                       typical.slope + from_sign_and_magnitude(slope_efuse, BIT(6))};
}

static int32_t voltage(regulator of, int32_t setting) {
    return of.at_20 + of.slope * (setting - 20);
}

static int32_t least_setting(regulator of, int32_t wanted) {
    int32_t setting = 15;

    while (setting < 31 && voltage(of, setting) < wanted) {
        setting++;
    }
    return setting;
}

static bool is_calibrated(void) {
    const uint32_t major = EFUSE_BLK_VERSION_MAJOR, minor = EFUSE_BLK_VERSION_MINOR;

    return (major > 1 || minor == 1 || (major == 1 && minor > 1)) && EFUSE_DIG_DBIAS_HVT != 0;
}

void edge_esp32s3_set_voltage(bool for_240_mhz) {
    int32_t core_setting = 27 + for_240_mhz, rtc_setting = core_setting;

    if (is_calibrated()) {
        const regulator core = calibrated((regulator){10841, 211}, EFUSE_V_DIG_DBIAS20, EFUSE_K_DIG_LDO);
        const regulator rtc = calibrated((regulator){10181, 198}, EFUSE_V_RTC_DBIAS20, EFUSE_K_RTC_LDO);
        const int32_t needed = (int32_t)EFUSE_DIG_DBIAS_HVT + 2 + for_240_mhz;
        const int32_t most = least_setting(core, MOST_CORE_VOLTAGE);

        core_setting = needed < most ? needed : most;
        rtc_setting = least_setting(rtc, voltage(core, core_setting) - MOST_RTC_SHORTFALL);
    }
    rom_i2c_writeReg_Mask(I2C_DIG_REG, I2C_DIG_REG_HOSTID, XPD_REGS, 3, 2, 0);
    rom_i2c_writeReg_Mask(I2C_DIG_REG, I2C_DIG_REG_HOSTID, EXT_RTC_DREG, 4, 0, (uint8_t)rtc_setting);
    rom_i2c_writeReg_Mask(I2C_DIG_REG, I2C_DIG_REG_HOSTID, EXT_DIG_DREG, 4, 0, (uint8_t)core_setting);
}
