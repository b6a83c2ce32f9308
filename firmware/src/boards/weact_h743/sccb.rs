//! The sensor's control bus, on I2C1 at 100 kHz.
//!
//! It is I2C without repeated starts: each operation, of up to 255 bytes, ends with a stop.

use embassy_stm32::pac::I2C1;
use embassy_stm32::pac::i2c::regs::Isr;
use embassy_stm32::pac::i2c::vals::{Autoend, Dir};
use embassy_stm32::{peripherals, rcc};
use embedded_hal::i2c::{ErrorKind, ErrorType, I2c, NoAcknowledgeSource, Operation};

use super::time;

/// The bus controller, of which there is one.
pub struct Sccb;

impl ErrorType for Sccb {
    type Error = ErrorKind;
}

impl I2c for Sccb {
    #[inline(never)]
    fn transaction(&mut self, address: u8, operations: &mut [Operation]) -> Result<(), ErrorKind> {
        for operation in operations {
            match operation {
                Operation::Write(bytes) => {
                    begin_transfer(address, Dir::WRITE, bytes.len())?;
                    for &byte in bytes.iter() {
                        wait_for_flag(Isr::txis)?;
                        I2C1.txdr().write(|w| w.set_txdata(byte));
                    }
                }
                Operation::Read(bytes) => {
                    begin_transfer(address, Dir::READ, bytes.len())?;
                    for byte in bytes.iter_mut() {
                        wait_for_flag(Isr::rxne)?;
                        *byte = I2C1.rxdr().read().rxdata();
                    }
                }
            }
            wait_for_flag(Isr::stopf)?;
        }
        Ok(())
    }
}

/// Resets the peripheral first, so that an error does not affect the next transfer.
fn begin_transfer(address: u8, direction: Dir, byte_count: usize) -> Result<(), ErrorKind> {
    let byte_count = u8::try_from(byte_count).map_err(|_| ErrorKind::Other)?;
    rcc::enable_and_reset::<peripherals::I2C1>();
    // In steps of 160 ns: the clock is low for 5.1 µs and high for 4.5 µs.
    I2C1.timingr().write(|w| {
        w.set_presc(15);
        w.set_scll(31);
        w.set_sclh(27);
        w.set_sdadel(2);
        w.set_scldel(7);
    });
    I2C1.cr1().write(|w| w.set_pe(true));
    // The reset cleared the timer for the 4.7 µs that the bus must stay idle after a stop.
    cortex_m::asm::delay(super::chip::CORE_HZ / 100_000);
    I2C1.cr2().write(|w| {
        w.set_sadd(u16::from(address) << 1);
        w.set_dir(direction);
        w.set_nbytes(byte_count);
        w.set_autoend(Autoend::AUTOMATIC);
        w.set_start(true);
    });
    Ok(())
}

/// The bus error flag can be spurious (erratum 2.10.4), so a real one shows as a timeout.
fn wait_for_flag(flag: fn(&Isr) -> bool) -> Result<(), ErrorKind> {
    // A missing acknowledgement ends in a stop by itself.
    time::wait_until(5, &mut || flag(&I2C1.isr().read()) || I2C1.isr().read().stopf());
    match I2C1.isr().read() {
        status if status.nackf() => Err(ErrorKind::NoAcknowledge(NoAcknowledgeSource::Unknown)),
        status if status.arlo() => Err(ErrorKind::ArbitrationLoss),
        status if flag(&status) => Ok(()),
        _ => Err(ErrorKind::Bus),
    }
}
