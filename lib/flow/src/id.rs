//! Flow identity.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use uuid::Uuid;

/// The UUID that names a flow. It prints in lower case with hyphens.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FlowId(Uuid);

/// The text is not a UUID.
#[derive(Debug, thiserror::Error)]
#[error(
    "{0:?} is not a flow id, which is 32 hex digits such as 5fbec3b1-1b0f-417d-9059-8b94a47197ed"
)]
pub struct ParseFlowIdError(String);

/// Never change this: ids made from names must stay the same across releases.
const NAME_SPACE: Uuid = Uuid::from_u128(0x6772_6169_6e6c_4e65_8f1d_3c52_a90b_77e4);

impl FlowId {
    /// A new random id.
    pub fn random() -> Self {
        Self(Uuid::new_v4())
    }

    /// The id that every program derives from this name.
    pub fn from_name(name: &str) -> Self {
        Self(Uuid::new_v5(&NAME_SPACE, name.as_bytes()))
    }

    /// The id with these bytes, in the order in which they are printed.
    pub const fn from_bytes(bytes: [u8; 16]) -> Self {
        Self(Uuid::from_bytes(bytes))
    }

    /// The id's bytes, in the order in which they are printed.
    pub const fn to_bytes(self) -> [u8; 16] {
        self.0.into_bytes()
    }
}

impl FromStr for FlowId {
    type Err = ParseFlowIdError;

    /// Accepts what MXL does: either case, hyphens anywhere, and enclosing braces.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bare = text
            .strip_prefix('{')
            .and_then(|rest| rest.strip_suffix('}'));
        let digits = bare.unwrap_or(text).replace('-', "");
        (Uuid::try_parse(&digits).ok().filter(|_| digits.len() == 32))
            .map(Self)
            .ok_or_else(|| ParseFlowIdError(crate::text::clip(text, 64).into()))
    }
}

impl fmt::Display for FlowId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.0.hyphenated().encode_lower(&mut Uuid::encode_buffer()))
    }
}

impl fmt::Debug for FlowId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for FlowId {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for FlowId {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?
            .parse()
            .map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_tolerated_spelling_prints_the_same() {
        for text in [
            "5fbec3b1-1b0f-417d-9059-8b94a47197ed",
            "5FBEC3B11B0F417D90598B94A47197ED",
            "{5f-bec3b11b0f417d9059--8b94a47197ed}",
        ] {
            assert_eq!(
                text.parse::<FlowId>().unwrap().to_string(),
                "5fbec3b1-1b0f-417d-9059-8b94a47197ed"
            );
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in [
            "",
            "../x",
            &"a".repeat(31),
            &"a".repeat(33),
            &format!("{{{}", "a".repeat(32)),
        ] {
            assert!(text.parse::<FlowId>().is_err(), "{text}");
        }
    }
}
