//! What ties the two ends of a link together.

use std::fmt;

use grainline_ofi::random_key;
use serde::{Deserialize, Serialize};
use subtle::ConstantTimeEq;

/// Travels in the invitation, and then at the start of each connection request and message.
#[derive(Clone, Copy, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Secret([u8; Self::LEN]);

impl Secret {
    pub const LEN: usize = 16;

    pub fn random() -> Self {
        Self((u128::from(random_key()) << 64 | u128::from(random_key())).to_ne_bytes())
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    /// What follows the secret in `message`, if it starts with it. The time taken does not depend
    /// on where they differ.
    pub fn strip_from<'a>(&self, message: &'a [u8]) -> Option<&'a [u8]> {
        let (start, rest) = message.split_at_checked(Self::LEN)?;
        bool::from(start.ct_eq(&self.0)).then_some(rest)
    }
}

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("hidden")
    }
}
