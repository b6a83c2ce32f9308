//! Converts the STM32's calendar registers to the time elapsed since midnight on 1 January of year 00.

/// The date register at the start: a Monday, 1 January 00. The time register is zero.
pub const START_DATE: u32 = 0x2101;
/// Steps of the sub-second register in a second. It counts down.
pub const SUBSECONDS: u32 = 256;

/// Milliseconds since the start, from the date, time and sub-second registers. `None` if they are invalid.
pub fn compute_elapsed_ms(date: u32, time: u32, subsecond: u32) -> Option<u64> {
    const DAYS_BEFORE_MONTH: [u16; 12] = [0, 31, 59, 90, 120, 151, 181, 212, 243, 273, 304, 334];
    let decode_bcd = |bcd: u32| (bcd >> 4 & 0xf) * 10 + (bcd & 0xf);
    let (year, month, day) = (decode_bcd(date >> 16), decode_bcd(date >> 8 & 0x1f), decode_bcd(date));

    let days_before = u32::from(*DAYS_BEFORE_MONTH.get(month.checked_sub(1)? as usize)?);
    let leap_days = (year + u32::from(month > 2)).div_ceil(4);
    let days = 365 * year + leap_days + days_before + day.checked_sub(1)?;
    let seconds = 3600 * decode_bcd(time >> 16) + 60 * decode_bcd(time >> 8) + decode_bcd(time);
    let fraction_ms = (SUBSECONDS - 1).checked_sub(subsecond)? * 1000 / SUBSECONDS;
    Some(u64::from(days) * 86_400_000 + u64::from(1000 * seconds + fraction_ms))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn elapsed_time_matches_unix_time_since_2000() {
        for (date, time, unix_s) in [
            (START_DATE, 0, 946_684_800),
            (0x00_4229, 0x23_5959, 951_868_799),
            (0x00_6301, 0, 951_868_800),
            (0x01_2101, 0, 978_307_200),
            (0x24_5231, 0x12_3456, 1_735_648_496),
            (0x99_9231, 0x23_5959, 4_102_444_799u64),
        ] {
            assert_eq!(compute_elapsed_ms(date, time, 255), Some(1000 * (unix_s - 946_684_800)), "{date:x}");
        }
        assert_eq!(compute_elapsed_ms(START_DATE, 0, 127), Some(500));
    }

    #[test]
    fn invalid_registers_give_none() {
        for (date, subsecond) in [(0x0001, 0), (0x1301, 0), (0x0100, 0), (START_DATE, 256)] {
            assert_eq!(compute_elapsed_ms(date, 0, subsecond), None);
        }
    }
}
