//! The boards. Each has an `init_board` that returns the same [`Peripherals`].

cfg_select! {
    feature = "mps2" => {
        mod mps2;
        pub use mps2::{Camera, Flash, LinkInput, Services, init_board};
    }
    feature = "weact-h743" => {
        mod weact_h743;
        pub use weact_h743::{Camera, Flash, LinkInput, Services, init_board};
    }
}

/// The parts of a board that the main loop uses.
pub struct Peripherals {
    /// Time, entropy, the status light, the log and the link's output: a [`passerby_core::node::Board`].
    pub services: Services,
    /// A [`passerby_core::store::Flash`].
    pub flash: Flash,
    /// `read_byte` never blocks, and `sleep_if_idle` ends each iteration of the main loop.
    pub input: LinkInput,
    /// `capture_frame` returns each new frame once; `borrow_window` returns a buffer for the host's pixels.
    pub camera: Camera,
    /// Whether the button was held at boot, to erase the link key and the gallery.
    pub is_wipe_requested: bool,
}
