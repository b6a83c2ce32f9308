//! The connection to the paired host: its leases, the images that it has requested, and the status light.

use zerocopy::IntoBytes;

use super::board::{Board, StatusLight};
use crate::crop::Crop;
use crate::id::TrackId;
use crate::protocol::{Endpoint, Identity, LinkEvent, MAX_CHUNK_BYTES, Notice};

/// Image sharing and log forwarding stop after this time without a message from the host.
const SHARING_LEASE_MS: u64 = 5_000;
/// A feed ends after this time without a message from the host.
const FEED_LEASE_MS: u64 = 30_000;
/// The status light shows [`StatusLight::Sharing`] for this time after an image is sent.
const SHARING_LIGHT_MS: u64 = 1_000;

/// The only path by which pixels leave the node.
pub struct HostSession {
    endpoint: Endpoint,
    /// The uptime at the host's latest message.
    last_message_ms: u64,
    is_sharing_crops: bool,
    is_snapshot_pending: bool,
    /// The serial number of the latest crop sent.
    crop_serial: u32,
    /// The uptime until which the status light shows [`StatusLight::Sharing`].
    sharing_light_end_ms: u64,
}

impl HostSession {
    pub fn new() -> Self {
        Self {
            endpoint: Endpoint::new(),
            last_message_ms: 0,
            is_sharing_crops: false,
            is_snapshot_pending: false,
            crop_serial: 0,
            sharing_light_end_ms: 0,
        }
    }

    pub fn get_endpoint(&mut self) -> &mut Endpoint {
        &mut self.endpoint
    }

    /// Consumes one `byte` from the link. Every [`LinkEvent`] renews the leases.
    pub fn receive_byte(
        &mut self,
        byte: u8,
        identity: &Identity,
        board: &mut impl Board,
    ) -> Option<LinkEvent> {
        let event = self.endpoint.receive_byte(byte, identity, board)?;
        self.last_message_ms = board.uptime();
        Some(event)
    }

    /// Stops image sharing if its lease has expired at `uptime_ms`.
    pub fn expire_sharing(&mut self, uptime_ms: u64) {
        if self.get_idle_ms(uptime_ms) > SHARING_LEASE_MS {
            self.stop_sharing();
        }
    }

    /// Disconnects the host if its feed lease has expired at `uptime_ms`, and returns whether it did.
    pub fn expire_feed(&mut self, uptime_ms: u64, board: &mut impl Board) -> bool {
        if self.get_idle_ms(uptime_ms) <= FEED_LEASE_MS {
            return false;
        }
        self.last_message_ms = uptime_ms;
        // A feed suspends no camera on a board without a sensor, so its lease is renewed.
        let has_sensor = board.get_hardware().sensor_id.is_some();
        if has_sensor {
            self.endpoint.disconnect();
        }
        has_sensor
    }

    fn get_idle_ms(&self, uptime_ms: u64) -> u64 {
        uptime_ms.saturating_sub(self.last_message_ms)
    }

    /// Sends `board`'s pending log to an active host. Without one, the log stays on the board.
    pub fn forward_log(&mut self, uptime_ms: u64, board: &mut impl Board) {
        if self.endpoint.is_connected() && self.get_idle_ms(uptime_ms) < SHARING_LEASE_MS {
            let mut buffer = [0; 256];
            while let length @ 1.. = board.drain_log(&mut buffer) {
                self.endpoint.send_notice(Notice::Log(&buffer[..length]), board);
            }
        }
    }

    pub fn is_sharing_crops(&self) -> bool {
        self.is_sharing_crops
    }

    pub fn set_crop_sharing(&mut self, is_enabled: bool) {
        self.is_sharing_crops = is_enabled;
    }

    pub fn request_snapshot(&mut self) {
        self.is_snapshot_pending = true;
    }

    pub fn stop_sharing(&mut self) {
        (self.is_sharing_crops, self.is_snapshot_pending) = (false, false);
    }

    /// Sends `frame` if the host has requested a snapshot.
    pub fn send_pending_snapshot(&mut self, frame: &[u8], board: &mut impl Board) {
        if core::mem::take(&mut self.is_snapshot_pending) {
            self.indicate_sharing(board);
            for (offset, bytes) in iter_chunks(frame) {
                self.endpoint.send_notice(Notice::Snapshot { offset, bytes }, board);
            }
        }
    }

    /// Sends the colour pixels of `crop`. Call it only while [`Self::is_sharing_crops`].
    pub fn send_crop(&mut self, track: TrackId, crop: &Crop, board: &mut impl Board) {
        self.crop_serial = self.crop_serial.wrapping_add(1);
        for (offset, bytes) in iter_chunks(crop.colour.as_bytes()) {
            self.endpoint.send_notice(Notice::Crop { track, serial: self.crop_serial, offset, bytes }, board);
        }
    }

    /// Sets the status light to [`StatusLight::Sharing`] for the next [`SHARING_LIGHT_MS`].
    pub fn indicate_sharing(&mut self, board: &mut impl Board) {
        self.sharing_light_end_ms = board.uptime() + SHARING_LIGHT_MS;
        board.set_status_light(StatusLight::Sharing);
    }

    /// Sets the status light to its state at `uptime_ms`.
    pub fn update_status_light(&self, uptime_ms: u64, identity: &Identity, board: &mut impl Board) {
        board.set_status_light(match identity.key {
            None => StatusLight::Unpaired,
            Some(_) if uptime_ms < self.sharing_light_end_ms => StatusLight::Sharing,
            Some(_) => StatusLight::Private,
        });
    }
}

/// Splits `pixels` into chunks that each fit a message, with their offsets.
fn iter_chunks(pixels: &[u8]) -> impl Iterator<Item = (u32, &[u8])> {
    (0..).step_by(MAX_CHUNK_BYTES).zip(pixels.chunks(MAX_CHUNK_BYTES))
}
