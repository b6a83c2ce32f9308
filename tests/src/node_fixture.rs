//! An in-process node whose clock, camera, power and flash the test controls.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use anyhow::Result;
use passerby::device::keys::generate_random_bytes;
use passerby::device::transport::Port;
use passerby::device::{Client, KeyStore};
use passerby_core::frame::CAMERA_BYTES;
use passerby_core::node::{Board, Node, StatusLight, Workspace};
use passerby_core::protocol::session::Nonce;
use passerby_core::protocol::shared_memory::{FLASH_BYTES, FLASH_GEOMETRY};
use passerby_core::protocol::{Hardware, Wire};
use passerby_core::store::{ERASED_BYTE, FlashImage, SimulatedFlash};
use tempfile::TempDir;

const FRAME_INTERVAL_MS: u64 = 40;
/// A node that still has work after this many polls is in an infinite loop.
const MAX_POLL_COUNT: usize = 1_000_000;

type SharedBytes = Arc<Mutex<Vec<u8>>>;

/// A handle to the node. Clones share the node, and each is a [`Port`] to it.
#[derive(Clone)]
pub struct NodeFixture {
    instance: Arc<Mutex<NodeInstance>>,
    flash: SharedBytes,
    key_directory: Arc<TempDir>,
}

/// The state that a reboot discards.
struct NodeInstance {
    node: Node<'static, SimulatedFlash<MirroredImage>, FakeBoard>,
    window: Box<[u8; CAMERA_BYTES]>,
}

/// A flash image that copies each write to `mirror`, which the test can read while the node runs.
struct MirroredImage {
    bytes: Vec<u8>,
    mirror: SharedBytes,
}

impl FlashImage for MirroredImage {
    fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    fn write_bytes(&mut self, offset: usize, bytes: &[u8]) {
        self.bytes.write_bytes(offset, bytes);
        self.mirror.lock().unwrap().write_bytes(offset, bytes);
    }
}

struct FakeBoard {
    uptime_ms: u64,
    boot_unix_ms: Option<u64>,
    hardware: Hardware,
    status_light: StatusLight,
    /// The link output that the host has not read.
    output: Vec<u8>,
}

impl Wire for FakeBoard {
    fn send(&mut self, frame: &[u8]) {
        self.output.extend(frame);
    }

    fn entropy(&mut self) -> Nonce {
        generate_random_bytes().unwrap()
    }
}

impl Board for FakeBoard {
    fn uptime(&mut self) -> u64 {
        self.uptime_ms
    }

    fn calendar(&mut self) -> Option<u64> {
        self.boot_unix_ms
    }

    fn set_status_light(&mut self, light: StatusLight) {
        self.status_light = light;
    }

    fn get_hardware(&mut self) -> Hardware {
        self.hardware
    }
}

impl NodeInstance {
    fn boot(mirror: &SharedBytes, boot_unix_ms: Option<u64>, wipe: bool) -> Self {
        let image = MirroredImage { bytes: mirror.lock().unwrap().clone(), mirror: mirror.clone() };
        let board = FakeBoard {
            uptime_ms: 0,
            boot_unix_ms,
            hardware: Hardware { sensor_id: Some(0x7721), ..Hardware::default() },
            status_light: StatusLight::Private,
            output: Vec::new(),
        };
        let workspace = Box::leak(Box::new(Workspace::new()));
        let node = Node::boot(workspace, SimulatedFlash::new(image, FLASH_GEOMETRY), board, wipe).unwrap();
        Self { node, window: Box::new([0; CAMERA_BYTES]) }
    }

    fn poll_until_idle(&mut self) {
        let is_idle = (0..MAX_POLL_COUNT).any(|_| !self.node.poll(|| &mut self.window));
        assert!(is_idle, "the node still has work after {MAX_POLL_COUNT} polls");
    }
}

impl NodeFixture {
    /// Boots a node with erased flash and no valid time.
    pub fn new() -> Self {
        Self::with_flash(vec![ERASED_BYTE; FLASH_BYTES], None)
    }

    /// Boots a node from the flash `image`, with its real-time clock at `unix_ms`.
    pub fn with_flash(image: Vec<u8>, unix_ms: Option<u64>) -> Self {
        let flash = Arc::new(Mutex::new(image));
        let instance = Arc::new(Mutex::new(NodeInstance::boot(&flash, unix_ms, false)));
        Self { instance, flash, key_directory: Arc::new(TempDir::new().unwrap()) }
    }

    fn lock_instance(&self) -> MutexGuard<'_, NodeInstance> {
        self.instance.lock().unwrap()
    }

    /// Opens a session as the paired host. The first call pairs the node.
    pub fn connect(&self) -> Client {
        Client::connect(self.clone(), KeyStore::Directory(self.key_directory.path().into())).unwrap()
    }

    /// Power-cycles the node, with its real-time clock at `unix_ms`. `wipe` simulates a held button.
    pub fn reboot(&self, unix_ms: Option<u64>, wipe: bool) {
        *self.lock_instance() = NodeInstance::boot(&self.flash, unix_ms, wipe);
    }

    /// Advances the uptime by `duration`, and polls the node until it is idle.
    pub fn advance_time(&self, duration: Duration) {
        let mut instance = self.lock_instance();
        instance.node.get_board_mut().uptime_ms += duration.as_millis() as u64;
        instance.poll_until_idle();
    }

    /// Advances the uptime by 40 ms, and passes `frame` to the node as its camera's. Does not poll.
    pub fn capture_frame(&self, frame: &[u8; CAMERA_BYTES]) {
        let mut instance = self.lock_instance();
        instance.node.get_board_mut().uptime_ms += FRAME_INTERVAL_MS;
        instance.node.see(frame);
    }

    /// Whether the node would use its camera's frames.
    pub fn wants_camera(&self) -> bool {
        self.lock_instance().node.wants_camera()
    }

    /// Returns the latest state that the node set.
    pub fn get_status_light(&self) -> StatusLight {
        self.lock_instance().node.get_board_mut().status_light
    }

    /// Returns the number of bytes that the node has sent and the host has not read.
    pub fn count_unread_bytes(&self) -> usize {
        self.lock_instance().node.get_board_mut().output.len()
    }

    /// Sets what the board reports about itself.
    pub fn set_hardware(&self, hardware: Hardware) {
        self.lock_instance().node.get_board_mut().hardware = hardware;
    }

    /// Returns a copy of the whole flash.
    pub fn read_flash(&self) -> Vec<u8> {
        self.flash.lock().unwrap().clone()
    }
}

impl Default for NodeFixture {
    fn default() -> Self {
        Self::new()
    }
}

impl Port for NodeFixture {
    fn send_bytes(&mut self, bytes: &[u8]) -> Result<()> {
        let mut instance = self.lock_instance();
        bytes.iter().for_each(|&byte| instance.node.receive(byte));
        instance.poll_until_idle();
        Ok(())
    }

    fn receive_bytes(&mut self, timeout: Duration) -> Result<Vec<u8>> {
        let output = std::mem::take(&mut self.lock_instance().node.get_board_mut().output);
        if output.is_empty() {
            std::thread::sleep(timeout.min(Duration::from_millis(1)));
        }
        Ok(output)
    }

    fn write_shared_window(&mut self, bytes: &[u8]) -> Result<bool> {
        self.lock_instance().window[..bytes.len()].copy_from_slice(bytes);
        Ok(true)
    }
}
