//! Person re-identification for microcontrollers: `no_std`, no allocation, integers only.
//!
//! The same inputs give the same bits on a host and on a Cortex-M. The modules are listed in data-flow
//! order, and each imports only those above it:
//!
//! | Module | Contents |
//! | --- | --- |
//! | [`id`] | Identifiers of nodes, cameras, tracks and people |
//! | [`frame`] | Borrowed images and rectangles |
//! | `math` | Checksums, fixed-point arithmetic and kernels |
//! | [`nn`] | The int8 network runtime |
//! | [`stage`] | The observer of each stage's output |
//! | [`detect`] | Frame → detections |
//! | [`track`] | Detections → tracks |
//! | [`crop`] | Bounding box → image of fixed size |
//! | [`signature`] | The appearance cue, and camera calibration |
//! | [`describe`] | Crops → features of every cue |
//! | [`model`] | Trained parameters, read in place |
//! | [`record`] | Features and model → stored bytes |
//! | `extract` | The sequence from frames to a record, shared by the node and the host |
//! | [`rank`] | Records → scores → identity |
//! | [`link`] | Scores, cameras and times → identity, with its probability |
//! | [`store`] | Gallery, events and models in flash |
//! | [`protocol`] | Packets, sessions and messages |
//! | [`node`] | The state machine of a complete camera |
//!
//! To use the crate in your own firmware, either implement [`store::Flash`] and [`node::Board`] and run a
//! [`node::Node`], or provide your own storage, as `examples/own_firmware.rs` does. This example also
//! provides its own bounding boxes:
//!
//! ```
//! use passerby_core::{crop::Crop, describe::Describer, model::Model, rank::*, record::*, signature::Scratch};
//! use passerby_core::frame::{Frame, PixelFormat};
//!
//! // On a microcontroller these are statics: all their bytes are zero.
//! let (mut crop, mut scratch) = (Crop::new(), Scratch::new());
//! let (mut describer, mut features) = (Describer::new(), Features::new());
//! let model = Model::BUILT_IN; // or `Model::parse(bytes)?`
//! let camera = camera_id("door");
//! let calibration = model.calibration(camera);
//!
//! let mut create_record = |colour: [u8; 3]| {
//!     let frame = Frame::new(&colour, 1, 1, PixelFormat::Rgb888).unwrap();
//!     describer.reset();
//!     // Once for each frame of the track, with the person's bounding box.
//!     crop.cut(&frame, frame.bounds());
//!     describer.push(&crop, model.cues(), &mut scratch, &mut ());
//!
//!     describer.finish(model.cues(), &mut features, &mut ());
//!     let mut record = features.record(&model, camera, &mut ());
//!     settle(&mut record, &model, calibration);
//!     record
//! };
//! let gallery = [create_record([200, 30, 30]), create_record([30, 30, 200])];
//! let probe_record = create_record([30, 30, 200]);
//!
//! let probe = Probe::new(&model, Record::parse(&probe_record, &model).unwrap(), calibration);
//! let scores = gallery.iter().map(|other| probe.score(&Record::parse(other, &model).unwrap(), calibration));
//! let tally: Tally = scores.zip(0..).map(|(score, person)| Candidate { score, person }).collect();
//! assert_eq!(tally.named(&model), Some(1));
//! ```
#![cfg_attr(not(test), no_std)]

pub mod crop;
pub mod describe;
pub mod detect;
#[doc(hidden)]
pub mod extract;
pub mod frame;
pub mod id;
pub mod link;
#[doc(hidden)]
pub mod math;
pub mod model;
pub mod nn;
pub mod node;
pub mod protocol;
pub mod rank;
pub mod record;
pub mod signature;
pub mod stage;
pub mod store;
pub mod track;
