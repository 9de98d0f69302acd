//! A hash that ranks can compare.

use uuid::Uuid;

/// The same in every build, which the standard library's hashes are not.
pub(crate) fn stable_hash(bytes: &[u8]) -> u64 {
    Uuid::new_v5(&Uuid::NAMESPACE_OID, bytes).as_u64_pair().1
}
