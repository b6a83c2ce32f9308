//! RFC 3339 timestamps.

use anyhow::{Context, Result};
use jiff::Timestamp;

/// Formats a Unix time in UTC with millisecond precision. It saturates in the year 9999.
pub fn format_timestamp(unix_ms: u64) -> String {
    let timestamp = unix_ms.try_into().ok().and_then(|unix_ms| Timestamp::from_millisecond(unix_ms).ok());
    format!("{:.3}", timestamp.unwrap_or(Timestamp::MAX))
}

/// Parses a timestamp with any UTC offset into Unix milliseconds.
pub fn parse_timestamp_ms(text: &str) -> Result<u64> {
    let timestamp = text.parse().ok().with_context(|| {
        format!(
            "{:?} is not an RFC 3339 time with a UTC offset, such as 2027-01-02T09:30:00Z or \
             2027-01-02T10:30:00+01:00",
            format!("{text:.40}")
        )
    })?;
    to_unix_ms(timestamp)
}

/// Converts `timestamp` to Unix milliseconds. Fails if it is negative.
pub(crate) fn to_unix_ms(timestamp: Timestamp) -> Result<u64> {
    timestamp.as_millisecond().try_into().ok().with_context(|| format!("{timestamp} is before 1970"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_offset_denotes_the_same_instant() {
        for text in [
            "2027-01-04T09:00:00.250Z",
            "2027-01-04T10:00:00.25+01:00",
            "2027-01-03T23:30:00.250000-09:30",
            "2027-01-04 09:00:00.250+00:00",
            "2027-01-04t09:00:00.250z",
        ] {
            assert_eq!(parse_timestamp_ms(text).unwrap(), 1_799_053_200_250, "{text}");
        }
    }

    #[test]
    fn ambiguous_or_invalid_time_is_rejected() {
        for text in ["", "2027-01-04", "2027-01-04T09:00:00", "2027-02-30T09:00:00Z", "1969-12-31T23:59:59Z"]
        {
            assert!(parse_timestamp_ms(text).is_err(), "{text}");
        }
    }

    #[test]
    fn formatted_time_has_milliseconds_and_saturates() {
        assert_eq!(format_timestamp(1_000), "1970-01-01T00:00:01.000Z");
        assert_eq!(format_timestamp(u64::MAX), "9999-12-30T22:00:00.999Z");
    }
}
