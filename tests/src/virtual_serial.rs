//! A pseudo-terminal that is connected to a node, so that the command uses its serial-port transport.

use std::io::{Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;
use std::time::Duration;

use passerby::device::transport::Port;
use serialport::{SerialPort, TTYPort};

const POLL_INTERVAL: Duration = Duration::from_millis(1);
/// Output that the host does not read within this time is lost, as on a real serial line.
const WRITE_TIMEOUT: Duration = Duration::from_millis(200);

/// Forwards bytes in both directions until it is dropped.
pub struct VirtualSerialPort {
    /// The device path that the host opens.
    pub path: String,
    should_stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<()>>,
}

impl VirtualSerialPort {
    /// Creates a pseudo-terminal with `node` at its master end.
    pub fn attach(mut node: impl Port + 'static) -> Self {
        let (mut master, slave) = TTYPort::pair().unwrap();
        let (path, should_stop) = (slave.name().unwrap(), Arc::new(AtomicBool::new(false)));
        let stop_flag = should_stop.clone();
        let forward_bytes = move || {
            // The master reads as hung up after the last slave descriptor closes, so this one stays open.
            let (_slave, mut buffer) = (slave, [0; 4096]);
            while !stop_flag.load(Ordering::Relaxed) {
                master.set_timeout(Duration::ZERO).unwrap();
                if let Ok(length) = master.read(&mut buffer) {
                    node.send_bytes(&buffer[..length]).unwrap();
                }
                let output = node.receive_bytes(POLL_INTERVAL).unwrap();
                master.set_timeout(WRITE_TIMEOUT).unwrap();
                master.write_all(&output).ok();
            }
        };
        Self { path, should_stop, thread: Some(std::thread::spawn(forward_bytes)) }
    }
}

impl Drop for VirtualSerialPort {
    fn drop(&mut self) {
        self.should_stop.store(true, Ordering::Relaxed);
        self.thread.take().map(JoinHandle::join);
    }
}
