//! Tracks whether each of the two frame buffers is free, in use by DMA, ready, or held by the reader.

/// The buffers are numbered 0 and 1, and no two fields hold the same index.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FrameBuffers {
    dma_index: Option<usize>,
    ready_index: Option<usize>,
    held_index: Option<usize>,
}

impl FrameBuffers {
    /// Both free.
    pub const FREE: Self = Self { dma_index: None, ready_index: None, held_index: None };

    /// Whether a complete frame is ready for the reader.
    pub fn has_ready_frame(&self) -> bool {
        self.ready_index.is_some()
    }

    /// Assigns a free buffer to DMA and returns its index, unless a transfer is running or none is free.
    pub fn begin_transfer(&mut self) -> Option<usize> {
        if self.dma_index.is_some() {
            return None;
        }
        self.dma_index = (0..2).find(|&index| ![self.ready_index, self.held_index].contains(&Some(index)));
        self.dma_index
    }

    /// Ends the transfer. If `is_complete`, its frame replaces any that is ready.
    pub fn end_transfer(&mut self, is_complete: bool) {
        self.ready_index = self.dma_index.take().filter(|_| is_complete).or(self.ready_index);
    }

    /// Frees the reader's previous buffer, and returns the index of the ready frame, if there is one.
    pub fn take_ready_frame(&mut self) -> Option<usize> {
        self.held_index = self.ready_index.take();
        self.held_index
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reader_gets_newest_complete_frame_and_never_shares_it_with_dma() {
        const STEP_COUNT: u32 = 9;
        for events in 0..4u32.pow(STEP_COUNT) {
            let mut buffers = FrameBuffers::FREE;
            let (mut writing, mut reading, mut newest) = (None, None, None);
            for event in (0..STEP_COUNT).map(|step| events >> (2 * step) & 3) {
                match event {
                    0 => writing = buffers.begin_transfer().or(writing),
                    1 | 2 => {
                        buffers.end_transfer(event == 1);
                        newest = writing.take().filter(|_| event == 1).or(newest);
                    }
                    _ => {
                        reading = buffers.take_ready_frame();
                        assert_eq!(reading, newest.take());
                    }
                }
                assert_eq!(buffers.has_ready_frame(), newest.is_some());
                assert!(writing.is_none() || (writing != reading && writing != newest));
            }
        }
    }

    #[test]
    fn capture_pauses_only_while_one_frame_is_held_and_one_is_ready() {
        let mut buffers = FrameBuffers::FREE;
        assert_eq!(buffers.begin_transfer(), Some(0));
        buffers.end_transfer(true);
        assert_eq!((buffers.begin_transfer(), buffers.take_ready_frame()), (Some(1), Some(0)));
        buffers.end_transfer(true);
        assert_eq!(buffers.begin_transfer(), None);
        assert_eq!((buffers.take_ready_frame(), buffers.begin_transfer()), (Some(1), Some(0)));
    }
}
