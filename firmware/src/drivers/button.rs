//! The gesture that wipes a node: the button is pressed at boot, held, and then released.

const HOLD_MS: u32 = 2_000;
const DEBOUNCE_MS: u32 = 50;
/// A button that stays pressed for this long after `HOLD_MS` counts as stuck.
const STUCK_TIMEOUT_MS: u32 = 30_000;

/// Returns whether the gesture is made; at once if the button is not pressed.
///
/// `is_pressed` waits a millisecond and reads the button. Its argument is whether a release would now wipe the node.
pub fn detect_wipe_gesture(mut is_pressed: impl FnMut(bool) -> bool) -> bool {
    let mut released_ms = 0;
    (0..HOLD_MS).all(|_| is_pressed(false))
        && (0..STUCK_TIMEOUT_MS).any(|_| {
            released_ms = if is_pressed(true) { 0 } else { released_ms + 1 };
            released_ms == DEBOUNCE_MS
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the result, and the elapsed milliseconds.
    fn simulate_button(is_pressed_at: impl Fn(u32) -> bool) -> (bool, u32) {
        let mut now_ms = 0;
        let is_wipe_requested = detect_wipe_gesture(|_| {
            now_ms += 1;
            is_pressed_at(now_ms)
        });
        (is_wipe_requested, now_ms)
    }

    #[test]
    fn a_long_press_wipes_even_if_its_release_bounces() {
        assert_eq!(simulate_button(|ms| ms <= 3_000), (true, 3_050));
        assert!(simulate_button(|ms| ms < 3_000 || (ms < 3_020 && ms % 2 == 0)).0);
    }

    #[test]
    fn other_inputs_do_not_wipe() {
        assert_eq!(simulate_button(|_| false), (false, 1));
        assert!(!simulate_button(|ms| ms < 1_900).0, "a short press");
        assert!(!simulate_button(|ms| ms % 20 < 19 && ms < 5_000).0, "mains hum");
        assert!(!simulate_button(|_| true).0, "a stuck button");
        assert!(!simulate_button(|ms| ms < 3_000 || ms % 100 > 10).0, "a stuck button with a poor contact");
    }
}
