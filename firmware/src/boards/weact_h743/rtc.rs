//! The real-time clock. It counts from the moment that it was set, which two backup registers hold.
//!
//! Losing both supplies clears those registers and the clock together.

use embassy_stm32::pac::rcc::vals::{Lsedrv, Rtcsel};
use embassy_stm32::pac::rtc::regs::{Cr, Dr, Tr};
use embassy_stm32::pac::{PWR, RCC, RTC};
use embassy_stm32::rcc::{LsConfig, LseDrive, LseMode};
use passerby_firmware::drivers::calendar;

use super::time;

/// Stored in backup register 2 once registers 0 and 1 hold the time at which the clock was set.
const TIME_VALID_MAGIC: u32 = 0x5041_5353;
/// The timeout for a register flag, which normally takes a few periods of the crystal.
const FLAG_TIMEOUT_MS: u32 = 10;

/// Starts the crystal without waiting for it, and returns the same settings for the HAL.
///
/// The HAL waits without a timeout for a crystal that it starts, but skips one that is already configured.
pub fn init_rtc() -> LsConfig {
    PWR.cr1().modify(|w| w.set_dbp(true));
    while !PWR.cr1().read().dbp() {}
    RCC.apb4enr().modify(|w| w.set_rtcapben(true));

    // Settings from other firmware are reset, since they could drive the button's pin.
    if !RCC.bdcr().read().rtcen() || read_backup(2) != TIME_VALID_MAGIC {
        RCC.bdcr().write(|w| w.set_bdrst(true));
        RCC.bdcr().write(|w| w.set_bdrst(false));
        // Erratum 2.2.14 swaps the two medium drives on one revision.
        RCC.bdcr().write(|w| w.set_lsedrv(Lsedrv::HIGH));
    }
    RCC.bdcr().modify(|w| {
        w.set_lseon(true);
        w.set_rtcsel(Rtcsel::LSE);
        w.set_rtcen(true);
    });

    let mut config = LsConfig::default_lse();
    config.lse.iter_mut().for_each(|lse| lse.mode = LseMode::Oscillator(LseDrive::High));
    config
}

pub fn is_crystal_ready() -> bool {
    RCC.bdcr().read().lserdy()
}

/// Unix milliseconds, if the clock was set and is running.
pub fn read_time() -> Option<u64> {
    // A reset clears this flag, and only a running clock sets it again.
    if read_backup(2) != TIME_VALID_MAGIC
        || !time::wait_until(FLAG_TIMEOUT_MS, &mut || RTC.isr().read().rsf())
    {
        return None;
    }
    // Erratum 2.9.1: the registers can change between reads.
    let read_registers = || [RTC.ssr().read().0, RTC.tr().read().0, RTC.dr().read().0];
    let [subsecond, time, date] =
        (0..3).find_map(|_| Some(read_registers()).filter(|&values| values == read_registers()))?;
    let set_ms = u64::from(read_backup(1)) << 32 | u64::from(read_backup(0));
    set_ms.checked_add(calendar::compute_elapsed_ms(date, time, subsecond)?)
}

/// Sets the clock. If that fails or is interrupted, the clock is left unset.
pub fn write_time(unix_ms: u64) {
    write_backup(2, 0);
    for key in [0xca, 0x53] {
        RTC.wpr().write(|w| w.set_key(key));
    }
    RTC.isr().modify(|w| w.set_init(true));
    let is_stopped = time::wait_until(FLAG_TIMEOUT_MS, &mut || RTC.isr().read().initf());
    if is_stopped {
        // The prescalers' reset values give a second of `calendar::SUBSECONDS`.
        RTC.cr().write_value(Cr(0));
        RTC.tr().write_value(Tr(0));
        RTC.dr().write_value(Dr(calendar::START_DATE));
    }
    RTC.isr().modify(|w| w.set_init(false));
    RTC.wpr().write(|w| w.set_key(0xff));
    if is_stopped {
        write_backup(0, unix_ms as u32);
        write_backup(1, (unix_ms >> 32) as u32);
        write_backup(2, TIME_VALID_MAGIC);
    }
}

fn read_backup(register: usize) -> u32 {
    RTC.bkpr(register).read().bkp()
}

fn write_backup(register: usize, value: u32) {
    RTC.bkpr(register).write(|w| w.set_bkp(value));
}
