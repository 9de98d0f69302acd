/// The result of a libfabric call.
pub type Result<T> = std::result::Result<T, Error>;

/// Why libfabric could not be loaded, or a call to it failed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// No usable libfabric was found.
    #[error(
        "libfabric 1.17 or later is not available ({reason}); install it (Debian and Ubuntu: \
         apt-get install libfabric1) or set GRAINLINE_LIBFABRIC to the path of libfabric.so.1"
    )]
    #[non_exhaustive]
    NotInstalled {
        /// What the loader said.
        reason: String,
    },
    /// A call failed.
    #[error("{call} failed: {description}")]
    #[non_exhaustive]
    Call {
        /// The libfabric function.
        call: &'static str,
        /// The positive `FI_E*` value.
        code: i32,
        /// libfabric's text for the code.
        description: &'static str,
    },
}

impl Error {
    /// The positive `FI_E*` value of a failed call.
    pub fn code(&self) -> Option<i32> {
        match self {
            Self::Call { code, .. } => Some(*code),
            Self::NotInstalled { .. } => None,
        }
    }
}
