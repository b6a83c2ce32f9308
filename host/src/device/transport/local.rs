//! A node in this process: the firmware's state machine, run on a thread.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use passerby_core::frame::CAMERA_BYTES;
use passerby_core::node::{Board, Node, Workspace};
use passerby_core::protocol::Wire;
use passerby_core::protocol::session::Nonce;
use passerby_core::protocol::shared_memory::FLASH_GEOMETRY;
use passerby_core::store::{FlashImage, SimulatedFlash};

use super::port::Port;
use super::state_directory::{StateDirectory, read_flash_image};
use crate::device::clock::get_unix_time_ms;
use crate::device::keys::generate_random_bytes;

/// The interval at which an idle node is polled, so that it removes expired identities.
const IDLE_POLL_INTERVAL: Duration = Duration::from_secs(1);

/// A command to the node's thread.
enum Command {
    Receive(Vec<u8>),
    WriteWindow(Vec<u8>),
    Stop,
}

/// A running host node. Dropping it is equivalent to a power loss.
pub struct LocalNode {
    commands: Sender<Command>,
    output: Receiver<Vec<u8>>,
    thread: Option<JoinHandle<Result<()>>>,
}

impl LocalNode {
    /// Boots a node on the flash image of `state`, or on erased flash that is not persisted.
    pub fn start(state: Option<StateDirectory>) -> Result<Self> {
        let image = read_flash_image(state.as_ref())?;
        let (commands, command_receiver) = mpsc::channel();
        let (output_sender, output) = mpsc::channel();
        let thread = std::thread::spawn(move || run_node(image, state, &command_receiver, &output_sender));
        Ok(Self { commands, output, thread: Some(thread) })
    }

    /// Waits for the thread to exit, and returns the error that explains the exit.
    fn join_thread(&mut self) -> anyhow::Error {
        let error = self.thread.take().and_then(|thread| thread.join().ok()?.err());
        error.unwrap_or_else(|| anyhow!("the host node has stopped"))
    }

    fn send_command(&mut self, command: Command) -> Result<()> {
        self.commands.send(command).map_err(|_| self.join_thread())
    }
}

fn run_node(
    image: Vec<u8>,
    state: Option<StateDirectory>,
    commands: &Receiver<Command>,
    output: &Sender<Vec<u8>>,
) -> Result<()> {
    let (mut workspace, mut window) = (Box::new(Workspace::new()), Box::new([0; CAMERA_BYTES]));
    let (error_sender, write_errors) = mpsc::channel();
    let flash = SimulatedFlash::new(MirroredImage { image, state, error_sender }, FLASH_GEOMETRY);
    let board = HostBoard { boot_time: Instant::now(), output_buffer: Vec::new() };
    let mut node = Node::boot(&mut workspace, flash, board, false).context("the node cannot boot")?;
    loop {
        let is_busy = node.poll(|| &mut window);
        // Checked before the output is sent, so that no reply acknowledges a write that the file lacks.
        if let Ok(error) = write_errors.try_recv() {
            return Err(error).context("cannot write the node's flash file");
        }
        let output_buffer = &mut node.get_board_mut().output_buffer;
        if !output_buffer.is_empty() {
            output.send(std::mem::take(output_buffer))?;
        }
        match commands.recv_timeout(if is_busy { Duration::ZERO } else { IDLE_POLL_INTERVAL }) {
            Ok(Command::Receive(bytes)) => bytes.into_iter().for_each(|byte| node.receive(byte)),
            Ok(Command::WriteWindow(bytes)) => window[..bytes.len()].copy_from_slice(&bytes),
            Ok(Command::Stop) | Err(RecvTimeoutError::Disconnected) => return Ok(()),
            Err(RecvTimeoutError::Timeout) => {}
        }
    }
}

impl Port for LocalNode {
    fn send_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        self.send_command(Command::Receive(bytes.to_vec()))
    }

    fn receive_bytes(&mut self, timeout: Duration) -> Result<Vec<u8>> {
        match self.output.recv_timeout(timeout) {
            Err(RecvTimeoutError::Disconnected) => Err(self.join_thread()),
            result => Ok(result.unwrap_or_default()),
        }
    }

    fn write_shared_window(&mut self, bytes: &[u8]) -> Result<bool> {
        self.send_command(Command::WriteWindow(bytes.to_vec()))?;
        Ok(true)
    }
}

impl Drop for LocalNode {
    /// Joins the thread, so that the state directory is unlocked when this returns.
    fn drop(&mut self) {
        self.commands.send(Command::Stop).ok();
        self.join_thread();
    }
}

/// A flash image in memory that writes through to the file in the state directory.
struct MirroredImage {
    image: Vec<u8>,
    state: Option<StateDirectory>,
    error_sender: Sender<std::io::Error>,
}

impl FlashImage for MirroredImage {
    fn as_bytes(&self) -> &[u8] {
        &self.image
    }

    fn write_bytes(&mut self, offset: usize, bytes: &[u8]) {
        self.image.write_bytes(offset, bytes);
        if let Some(Err(error)) = self.state.as_ref().map(|state| state.write_flash(offset, bytes)) {
            // Stop mirroring: a write after a failed one would leave a gap that no power loss can produce.
            self.state = None;
            self.error_sender.send(error).ok();
        }
    }
}

struct HostBoard {
    boot_time: Instant,
    output_buffer: Vec<u8>,
}

impl Wire for HostBoard {
    fn send(&mut self, frame: &[u8]) {
        self.output_buffer.extend(frame);
    }

    fn entropy(&mut self) -> Nonce {
        generate_random_bytes().expect("a node requires a random number generator")
    }
}

impl Board for HostBoard {
    fn uptime(&mut self) -> u64 {
        self.boot_time.elapsed().as_millis() as u64
    }

    fn calendar(&mut self) -> Option<u64> {
        Some(get_unix_time_ms())
    }
}
