//! QEMU's `mps2-an500`. Pixels come through shared memory, and flash is mirrored to a host file.

mod camera;
mod flash;
mod register;
mod uart;

use passerby_core::node::Board;
use passerby_core::protocol::session::Nonce;
use passerby_core::protocol::{Fault, Hardware, Platform, Wire};
use semihosting::{fs::File, io::Read, sys::arm_compat::sys_time};

pub use self::{camera::Camera, flash::Flash, uart::LinkInput};
use super::Peripherals;
use crate::runtime::known_loop::run_known_loop;
use crate::runtime::log::LogReader;
use crate::runtime::{fault, memory};

/// Call once.
pub fn init_board(log: LogReader) -> Peripherals {
    // There are no interrupt handlers: a pending interrupt only wakes the core.
    cortex_m::interrupt::disable();
    Peripherals {
        services: Services { log },
        flash: flash::open_flash(),
        input: LinkInput::new(),
        camera: Camera::new(),
        is_wipe_requested: false,
    }
}

/// Entropy and the calendar come from the emulator's host, through semihosting.
pub struct Services {
    pub log: LogReader,
}

impl Wire for Services {
    fn send(&mut self, frame: &[u8]) {
        uart::write_bytes(frame);
    }

    fn entropy(&mut self) -> Nonce {
        let mut bytes = Nonce::default();
        let result = File::open(c"/dev/urandom").and_then(|mut file| file.read_exact(&mut bytes));
        defmt::assert!(result.is_ok(), "cannot read /dev/urandom on the emulator's host");
        bytes
    }
}

impl Board for Services {
    fn uptime(&mut self) -> u64 {
        10 * u64::from(register::CENTISECONDS.read())
    }

    fn calendar(&mut self) -> Option<u64> {
        sys_time().ok().map(|seconds| 1000 * seconds as u64)
    }

    /// With `-icount shift=0` an instruction is a nanosecond, and the counter runs at 25 MHz.
    fn read_counter() -> u32 {
        register::TICKS.read().wrapping_mul(40)
    }

    fn run_known_loop(&mut self) {
        run_known_loop();
    }

    fn drain_log(&mut self, buffer: &mut [u8]) -> usize {
        self.log.drain_into(buffer)
    }

    fn get_hardware(&mut self) -> Hardware {
        Hardware {
            platform: Platform::Mps2,
            sensor_id: camera::get_sensor_id(),
            capture_error_count: 0,
            footprint: memory::measure_footprint(),
        }
    }

    fn inject_fault(&mut self, fault: Fault) {
        fault::inject_fault(fault)
    }
}
