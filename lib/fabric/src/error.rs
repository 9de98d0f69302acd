/// The result of a fabric operation.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a fabric operation failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// libfabric is missing, or one of its calls failed.
    #[error(transparent)]
    Libfabric(#[from] grainline_ofi::Error),
    /// An argument or option is out of range.
    #[error("{0}")]
    Invalid(String),
}
