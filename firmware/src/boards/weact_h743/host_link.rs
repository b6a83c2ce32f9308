//! The link, over USB serial and USART1 at once. The node responds on the port that last received a byte.

use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use embassy_stm32::pac::{Interrupt, USART1};
use embassy_stm32::{interrupt, peripherals, rcc};
use embassy_sync::blocking_mutex::raw::CriticalSectionRawMutex;
use embassy_sync::pipe::Pipe;

use super::{chip, time};

const BAUD_RATE: u32 = 921_600;
/// Holds the longest frame, so that a request can arrive in full while the node processes an image.
const PIPE_BYTES: usize = 2048;
/// A USB host that reads nothing for this long counts as disconnected, until it sends again.
const USB_SEND_TIMEOUT_MS: u32 = 500;

const NO_PORT: u8 = 0;
const UART_PORT: u8 = 1;
const USB_PORT: u8 = 2;

static ACTIVE_PORT: AtomicU8 = AtomicU8::new(NO_PORT);
static RX_QUEUE: Pipe<CriticalSectionRawMutex, PIPE_BYTES> = Pipe::new();
/// Bytes queued for transmission over USB.
pub static USB_TX_QUEUE: Pipe<CriticalSectionRawMutex, PIPE_BYTES> = Pipe::new();

/// The receiving half.
pub struct LinkInput {
    /// Bytes read in this iteration of the main loop. `PIPE_BYTES` limits it, so that input cannot starve frames.
    read_count: usize,
}

impl LinkInput {
    pub(super) fn new() -> Self {
        rcc::enable_and_reset::<peripherals::USART1>();
        USART1.brr().write(|w| w.set_brr(((chip::BUS_HZ + BAUD_RATE / 2) / BAUD_RATE) as u16));
        // An overrun costs one retry of the request, so its detection is disabled.
        USART1.cr3().write(|w| w.set_ovrdis(true));
        USART1.cr1().write(|w| {
            w.set_fifoen(true);
            w.set_rxneie(true);
            w.set_re(true);
            w.set_te(true);
        });
        USART1.cr1().modify(|w| w.set_ue(true));
        chip::unmask_interrupt(Interrupt::USART1);
        Self { read_count: 0 }
    }

    /// The next byte from the host, if there is one.
    pub fn read_byte(&mut self) -> Option<u8> {
        let mut byte = [0];
        self.read_count += 1;
        (self.read_count <= PIPE_BYTES && RX_QUEUE.try_read(&mut byte).is_ok()).then_some(byte[0])
    }

    /// Unless `has_pending_work`, sleeps until an interrupt occurs, or returns at once if one has since the last call.
    pub fn sleep_if_idle(&mut self, has_pending_work: bool) {
        self.read_count = 0;
        if !has_pending_work && RX_QUEUE.is_empty() {
            cortex_m::asm::wfe();
        }
    }
}

/// Queues `bytes` from USB, waiting for free space.
pub async fn receive_from_usb(bytes: &[u8]) {
    ACTIVE_PORT.store(USB_PORT, Relaxed);
    RX_QUEUE.write_all(bytes).await;
}

#[interrupt]
fn USART1() {
    while USART1.isr().read().rxne() {
        let has_framing_error = USART1.isr().read().fe();
        USART1.icr().write(|w| w.set_fe(true));
        let byte = USART1.rdr().read().dr() as u8;
        // An adapter that is switched off holds the line low, which is not data.
        if !has_framing_error {
            ACTIVE_PORT.store(UART_PORT, Relaxed);
            RX_QUEUE.try_write(&[byte]).ok();
        }
    }
}

/// Sends a frame, or drops it if no port is active.
pub fn send_frame(mut frame: &[u8]) {
    match ACTIVE_PORT.load(Relaxed) {
        UART_PORT => {
            for &byte in frame {
                while !USART1.isr().read().txe() {}
                USART1.tdr().write(|w| w.set_dr(byte.into()));
            }
        }
        USB_PORT => {
            let is_sent = time::wait_until(USB_SEND_TIMEOUT_MS, &mut || {
                frame = &frame[USB_TX_QUEUE.try_write(frame).unwrap_or(0)..];
                frame.is_empty()
            });
            if !is_sent {
                ACTIVE_PORT.store(NO_PORT, Relaxed);
                USB_TX_QUEUE.clear();
            }
        }
        _ => {}
    }
}
