//! A USB serial port (CDC-ACM). It runs in an interrupt, so the host never waits for a frame's work.
#![allow(unsafe_code)]

use embassy_executor::InterruptExecutor;
use embassy_futures::join::join3;
use embassy_stm32::interrupt::{InterruptExt, Priority};
use embassy_stm32::peripherals::{PA11, PA12, USB_OTG_FS};
use embassy_stm32::usb::{self, Driver};
use embassy_stm32::{Peri, bind_interrupts, interrupt, uid};
use embassy_usb::class::cdc_acm::{CdcAcmClass, State};
use embassy_usb::{Builder, Config};

use super::host_link;

/// The test id of pid.codes. It is for private use: a product that is sold needs its own.
const VENDOR_ID: u16 = 0x1209;
const PRODUCT_ID: u16 = 0x0001;
const PACKET_BYTES: usize = 64;

bind_interrupts!(struct Irqs {
    OTG_FS => usb::InterruptHandler<USB_OTG_FS>;
});

static EXECUTOR: InterruptExecutor = InterruptExecutor::new();

/// The board has no HDMI, so that interrupt is free.
#[interrupt]
unsafe fn CEC() {
    // SAFETY: this is the interrupt that the executor was started on.
    unsafe { EXECUTOR.on_interrupt() }
}

/// Call once.
pub fn init_usb(port: Peri<'static, USB_OTG_FS>, dp_pin: Peri<'static, PA12>, dm_pin: Peri<'static, PA11>) {
    // Lower than the priority of the camera and the UART, which lose data if they are delayed.
    interrupt::CEC.set_priority(Priority::P8);
    let Ok(task) = run_usb_device(port, dp_pin, dm_pin) else { defmt::panic!("USB was started twice") };
    EXECUTOR.start(interrupt::CEC).spawn(task);
}

#[embassy_executor::task]
async fn run_usb_device(
    port: Peri<'static, USB_OTG_FS>,
    dp_pin: Peri<'static, PA12>,
    dm_pin: Peri<'static, PA11>,
) {
    let mut endpoints = [0; 2 * PACKET_BYTES];
    let (mut descriptor, mut capabilities, mut control) = ([0; 128], [0; 32], [0; PACKET_BYTES]);
    let mut state = State::new();

    // The board does not wire VBUS to the chip, and the default does not sense it.
    let driver = Driver::new_fs(port, Irqs, dp_pin, dm_pin, &mut endpoints, usb::Config::default());
    let mut config = Config::new(VENDOR_ID, PRODUCT_ID);
    (config.product, config.serial_number, config.max_power) = (Some("Passerby"), Some(uid::uid_hex()), 500);
    let mut builder = Builder::new(driver, config, &mut descriptor, &mut capabilities, &mut [], &mut control);
    let (mut sender, mut receiver) = CdcAcmClass::new(&mut builder, &mut state, PACKET_BYTES as u16).split();
    let mut device = builder.build();

    let receive = async {
        let mut packet = [0; PACKET_BYTES];
        loop {
            match receiver.read_packet(&mut packet).await {
                Ok(length) => host_link::receive_from_usb(&packet[..length]).await,
                Err(_) => receiver.wait_connection().await,
            }
        }
    };
    let send = async {
        let (mut packet, mut length) = ([0; PACKET_BYTES], 0);
        loop {
            // A USB transfer ends with a short packet, so a full packet is followed by another, which may be empty.
            length = match length {
                PACKET_BYTES => host_link::USB_TX_QUEUE.try_read(&mut packet).unwrap_or(0),
                _ => host_link::USB_TX_QUEUE.read(&mut packet).await,
            };
            // If the cable is disconnected, the bytes are lost.
            sender.write_packet(&packet[..length]).await.ok();
        }
    };
    join3(device.run(), receive, send).await;
}
