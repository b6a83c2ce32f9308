//! Erasing a whole region in bounded steps.

use core::ops::Range;

use super::error::Error;
use super::flash::{self, Flash};
use super::layout::Region;

/// Erases the sectors of a region that are not blank. A store that was mounted there must be mounted again.
pub struct RegionEraser {
    remaining_sectors: Range<usize>,
}

impl RegionEraser {
    /// Creates an idle eraser.
    pub const fn new() -> Self {
        Self { remaining_sectors: 0..0 }
    }

    /// Selects `region`, which later polls erase.
    pub fn begin_erase(&mut self, region: Region) {
        self.remaining_sectors = region.get_sectors();
    }

    /// Runs one bounded step, and returns whether work remains.
    pub fn poll_erase(&mut self, flash: &mut impl Flash) -> Result<bool, Error> {
        let sector = self.remaining_sectors.start;
        if !self.remaining_sectors.is_empty() && !flash.poll_erase(sector)? {
            if flash::is_blank(flash, sector * flash.sector_bytes(), flash.sector_bytes()) {
                self.remaining_sectors.start += 1;
            } else {
                flash.begin_erase(sector)?;
            }
        }
        Ok(!self.remaining_sectors.is_empty())
    }
}
