//! Trains, evaluates, flashes and verifies Passerby cameras. The `passerby` command is [`cli::main`].
//!
//! All code that determines a result comes from [`passerby_core`]. Floating point appears only in training
//! and in reports. Each module imports only from the modules above it in this table.
//!
//! | Module | Responsibility |
//! | --- | --- |
//! | [`io`] | Private atomic files, names, timestamps, redaction and progress bars |
//! | [`media`] | Video and image decoding; annotated video and MOTChallenge output |
//! | [`dataset`] | Data set layouts, track lists, splits and evaluation protocols |
//! | [`synthetic`] | Seeded synthetic footage |
//! | [`train`] | Feature extraction and model training |
//! | [`device`] | Clients for in-process, emulated and serial nodes; galleries, events and flashing |
//! | [`eval`] | Accuracy, matching, host-versus-node verification, profiling and the self-test |
//! | [`sync`] | The MQTT bridge, which replicates galleries across a site |
//! | `analytics` | Visits and journeys, computed from events |
//! | `report` | HTML, CSV and NumPy output |
//! | `demo` | The whole pipeline on synthetic footage |
//! | [`cli`] | Argument parsing and printing |

mod analytics;
pub mod cli;
pub mod dataset;
mod demo;
pub mod device;
pub mod eval;
pub mod io;
pub mod media;
mod report;
pub mod sync;
pub mod synthetic;
pub mod train;
