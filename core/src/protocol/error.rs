//! The error that a node returns for a request.

use serde::{Deserialize, Serialize};

use crate::model::ModelError;
use crate::store;

/// The reason why a request was not executed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
pub enum RequestError {
    /// The store rejected the operation.
    #[error(transparent)]
    Store(#[from] store::Error),
    /// The model is invalid.
    #[error(transparent)]
    Model(#[from] ModelError),
    /// Loading the model would make this many named people unmatchable, and `force` is not set.
    #[error(
        "{0} named people were enrolled under the active model, and would not be matched under the new model"
    )]
    IncompatibleNamedPeople(u16),
    /// The bytes do not parse under the active model.
    #[error("the record or calibration was made with another model, or is damaged")]
    ModelMismatch,
    /// The request uses the window, which exists only during a feed.
    #[error("the node is using its own camera, and accepts no pixels from the host")]
    FeedNotStarted,
    /// The offset, length or image size exceeds the window.
    #[error("the pixels do not fit the node's window buffer")]
    WindowOverflow,
    /// No image was added before the track was finished.
    #[error("the track has no images")]
    EmptyTrack,
    /// The board does not implement the request.
    #[error("this node does not support the request")]
    Unsupported,
}

impl RequestError {
    /// The operation must be retried after more flash work. It is never sent to the host.
    pub(crate) const BUSY: Self = Self::Store(store::Error::Busy);
}
