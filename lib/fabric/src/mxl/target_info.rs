//! The JSON document by which a target tells an initiator where to write.

use std::fmt;
use std::str::FromStr;

use base64::prelude::{BASE64_STANDARD, Engine};
use grainline::Layout;
use grainline_ofi::sys;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::error::{Error, Result};
use crate::Provider;

/// Enough for the deepest ring that the immediate data can address, with two regions a slot.
const MAX_TEXT: usize = 16 << 20;
const ADDRESS_FORMATS: [u32; 7] = [
    sys::FI_SOCKADDR,
    sys::FI_SOCKADDR_IN,
    sys::FI_SOCKADDR_IN6,
    sys::FI_SOCKADDR_IB,
    sys::FI_ADDR_STR,
    sys::FI_ADDR_EFA,
    sys::FI_SOCKADDR_IP,
];
/// Of our own key. An initiator that meets another version speaks plain MXL.
const EXTENSION_VERSION: u32 = 1;

/// A target's address and the keys to its memory.
///
/// Whoever has it can write into the flow, so treat it as a secret. `Debug` leaves the keys out.
#[derive(Clone, PartialEq, Eq)]
pub struct TargetInfo(pub(super) Document);

/// The members are in the order of their names, which is how MXL writes them.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Document {
    #[serde(skip_deserializing)]
    pub address_format: u32,
    #[serde(rename = "bounceBufferInfo", skip_serializing_if = "Option::is_none")]
    pub bounce_buffer: Option<BounceBuffer>,
    #[serde(rename = "fabricAddress", with = "padded_base64")]
    pub address: Vec<u8>,
    #[serde(
        rename = "grainline",
        skip_deserializing,
        skip_serializing_if = "Option::is_none"
    )]
    pub extension: Option<Extension>,
    #[serde(with = "decimal")]
    pub id: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notify: Option<Notify>,
    #[serde(with = "provider_name")]
    pub provider: Option<Provider>,
    pub regions: Vec<Remote>,
}

/// How a target is told of a transfer.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Notify {
    /// By the last write's immediate data, which is the default.
    Imm,
    /// By a message with the same four bytes, behind the writes on their endpoint.
    Send,
}

/// Registered memory of the target.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Remote {
    #[serde(rename = "addr", with = "decimal")]
    pub address: u64,
    #[serde(with = "decimal")]
    pub len: u64,
    #[serde(rename = "rkey", with = "decimal")]
    pub key: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct BounceBuffer {
    #[serde(with = "decimal")]
    pub entry_count: u64,
    #[serde(with = "decimal")]
    pub entry_size: u64,
}

/// What a Grainline target adds. It shares no name with MXL's keys, which scripts search for.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Extension {
    /// The word that a target of grains keeps in headers that it is watching; otherwise 0.
    #[serde(with = "decimal")]
    pub canary: u64,
    pub geometry: Geometry,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mailbox: Option<Mailbox>,
    version: u32,
}

impl Extension {
    pub fn new(canary: u64, layout: Layout, mailbox: Option<Mailbox>) -> Self {
        Self {
            canary,
            geometry: layout.into(),
            mailbox,
            version: EXTENSION_VERSION,
        }
    }
}

/// What must be equal at both ends for the bytes to mean the same.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
pub(super) enum Geometry {
    Grains { slice_sizes: [u32; 4], slices: u16 },
    Samples { channels: u32, sample_size: u32 },
}

impl From<Layout> for Geometry {
    fn from(layout: Layout) -> Self {
        match layout {
            Layout::Grains(layout) => Self::Grains {
                slice_sizes: layout.slice_sizes,
                slices: layout.total_slices,
            },
            Layout::Samples(layout) => Self::Samples {
                channels: layout.channels,
                sample_size: layout.sample_size,
            },
        }
    }
}

impl fmt::Display for Geometry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Grains {
                slice_sizes,
                slices,
            } => {
                let sizes = slice_sizes.iter().filter(|&&size| size > 0);
                let sizes = Vec::from_iter(sizes.map(u32::to_string)).join(" + ");
                write!(f, "{slices} slices of {sizes} bytes")
            }
            Self::Samples {
                channels,
                sample_size,
            } => write!(f, "{channels} channels of {sample_size}-byte samples"),
        }
    }
}

/// The ring of commits through which a guarded initiator commits.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Mailbox {
    #[serde(with = "decimal")]
    pub base: u64,
    pub entries: u16,
    #[serde(with = "decimal")]
    pub key: u64,
    pub lanes: u8,
    /// Bytes from one entry to the next. What a commit leaves of them is room for media.
    pub stride: u32,
}

impl TargetInfo {
    /// The random number that names the target's set-up.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// The provider that the target names, if it is one that we know.
    pub fn provider(&self) -> Option<Provider> {
        self.0.provider
    }

    /// The document as MXL writes it: compact, with sorted keys and escaped slashes.
    pub fn to_json(&self) -> String {
        serde_json::to_string(&self.0)
            .expect("the document holds only text and integers")
            .replace('/', "\\/")
    }
}

impl FromStr for TargetInfo {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let invalid = |reason: String| Error::Invalid(format!("the target information {reason}"));
        if text.len() > MAX_TEXT {
            return Err(invalid(format!("is longer than {MAX_TEXT} bytes")));
        }
        let value: Value =
            serde_json::from_str(text).map_err(|error| invalid(format!("is not JSON: {error}")))?;
        if !value.is_object() {
            return Err(invalid("is not a JSON object".into()));
        }
        let format = value["addressFormat"].as_f64();
        let format = format.ok_or_else(|| malformed("`addressFormat` must be a number"))?;
        if !ADDRESS_FORMATS.map(f64::from).contains(&format) {
            return Err(invalid(format!("has the unknown `addressFormat` {format}")));
        }
        let mut document = Document::deserialize(&value).map_err(malformed)?;
        document.address_format = format as u32;
        let ours = &value["grainline"];
        if ours["version"] == EXTENSION_VERSION {
            document.extension = Some(Extension::deserialize(ours).map_err(malformed)?);
        }
        Ok(Self(document))
    }
}

fn malformed(reason: impl fmt::Display) -> Error {
    let reason = reason.to_string();
    // serde quotes a misplaced value whole, which may be a key, or megabytes long.
    let reason = match reason.rsplit_once(", expected ") {
        Some((_, expected)) => format!("a value is not {expected}"),
        None => reason,
    };
    Error::Malformed(format!("the target information is damaged: {reason}"))
}

impl fmt::Debug for TargetInfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("TargetInfo")
            .field("provider", &self.0.provider)
            .field("regions", &self.0.regions.len())
            .finish_non_exhaustive()
    }
}

/// A 64-bit number as a string, which a parser that uses doubles cannot round.
mod decimal {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};
    use serde_json::Value;

    pub fn serialize<S: Serializer>(number: &u64, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(number)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
        // The message leaves the value out, since it may be a key.
        (Value::deserialize(deserializer)?
            .as_str()
            .and_then(|text| text.parse().ok()))
        .ok_or_else(|| Error::custom("a number is not a decimal string of at most 64 bits"))
    }
}

mod padded_base64 {
    use serde::{Deserialize, Deserializer, Serializer, de::Error};

    use super::{BASE64_STANDARD, Engine};

    pub fn serialize<S: Serializer>(bytes: &[u8], serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&BASE64_STANDARD.encode(bytes))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        (BASE64_STANDARD.decode(String::deserialize(deserializer)?))
            .map_err(|error| Error::custom(format_args!("`fabricAddress` is not base64: {error}")))
    }
}

mod provider_name {
    use serde::{Deserialize, Deserializer, Serializer};

    use crate::Provider;

    pub fn serialize<S: Serializer>(
        provider: &Option<Provider>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(provider.map_or("any", Provider::as_str))
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<Option<Provider>, D::Error> {
        Ok(String::deserialize(deserializer)?.parse().ok())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: &str = r#"{"addressFormat":2,"fabricAddress":"AgD\/\/38AAAEAAAAAAAAAAA==","id":"18446744073709551615","provider":"tcp","regions":[{"addr":"0","len":"9216","rkey":"424242"}]}"#;
    const OURS: &str = r#""grainline":{"canary":"5","geometry":{"sliceSizes":[256,0,0,0],"slices":4},"mailbox":{"base":"0","entries":8,"key":"7","lanes":2,"stride":512},"version":1},"id""#;

    fn changed(from: &str, to: &str) -> Result<TargetInfo> {
        assert!(PLAIN.contains(from));
        PLAIN.replace(from, to).parse()
    }

    #[test]
    fn a_document_is_written_as_it_was_read() {
        for text in [
            PLAIN.to_owned(),
            PLAIN.replace(r#""id""#, OURS),
            PLAIN.replace(r#""provider""#, r#""notify":"send","provider""#),
        ] {
            assert_eq!(text.parse::<TargetInfo>().unwrap().to_json(), text);
        }
    }

    #[test]
    fn unknown_keys_providers_and_later_versions_of_ours_are_ignored() {
        assert_eq!(
            changed(r#""id""#, r#""x":[1],"id""#).unwrap().to_json(),
            PLAIN
        );
        assert_eq!(
            changed(r#""id""#, r#""grainline":{"version":2},"id""#)
                .unwrap()
                .to_json(),
            PLAIN
        );
        assert_eq!(
            changed("tcp", "pigeon").unwrap().to_json(),
            PLAIN.replace("tcp", "any")
        );
    }

    #[test]
    fn an_unknown_way_to_notify_is_refused() {
        let error = changed(r#""id""#, r#""notify":"bell","id""#).unwrap_err();
        assert!(
            error.to_string().ends_with("is not `imm` or `send`"),
            "{error}"
        );
    }

    #[test]
    fn errors_and_debug_output_hold_no_key() {
        assert!(!format!("{:?}", PLAIN.parse::<TargetInfo>().unwrap()).contains("424242"));
        for damaged in ["424242", r#""424242x""#] {
            assert!(
                !changed(r#""424242""#, damaged)
                    .unwrap_err()
                    .to_string()
                    .contains("424242")
            );
        }
    }

    #[test]
    fn a_misplaced_value_is_not_quoted() {
        for value in ["424242".into(), format!(r#""{}""#, "424242".repeat(1000))] {
            let error = changed(r#""regions":["#, &format!(r#""regions":[{value},"#)).unwrap_err();
            assert_eq!(
                error.to_string(),
                "the target information is damaged: a value is not struct Remote"
            );
        }
    }

    #[test]
    fn huge_and_deep_documents_are_refused() {
        for text in [" ".repeat(MAX_TEXT) + PLAIN, "[".repeat(100_000)] {
            assert!(matches!(text.parse::<TargetInfo>(), Err(Error::Invalid(_))));
        }
    }
}
