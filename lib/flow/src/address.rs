//! `mxl://` addresses.

use std::ffi::OsString;
use std::fmt;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, percent_encode};

use crate::error::{Error, Result, quoted};
use crate::id::FlowId;

const SCHEME: &str = "mxl://";
const ESCAPED: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'%').add(b'?');

/// A domain and some of its flows, written `mxl:///dev/shm/studio?id=UUID&id=UUID`.
///
/// The path is percent-encoded. A `%` that escapes nothing stands for itself, since MXL's tools
/// print paths as they are.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Address {
    /// The domain's directory.
    pub domain: PathBuf,
    /// The flows, possibly none.
    pub flows: Vec<FlowId>,
}

impl Address {
    /// The address of `flows` in `domain`, which is taken from the current directory if it is relative.
    pub fn new(domain: impl AsRef<Path>, flows: impl IntoIterator<Item = FlowId>) -> Self {
        let domain = domain.as_ref();
        Self {
            domain: std::path::absolute(domain).unwrap_or_else(|_| domain.into()),
            flows: flows.into_iter().collect(),
        }
    }
}

impl FromStr for Address {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let refuse = |reason: &str| {
            Error::argument(format!(
                "{} is not mxl:///DOMAIN?id=UUID: {reason}",
                quoted(text)
            ))
        };
        let (_, rest) = (text.split_at_checked(SCHEME.len()))
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case(SCHEME))
            .ok_or_else(|| refuse("it does not start with mxl://"))?;
        let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
        if path.is_empty() {
            return Err(refuse("it names no domain"));
        }
        if !path.starts_with('/') {
            return Err(refuse("it names a host, but a domain is a local directory"));
        }
        let ids = query
            .split('&')
            .filter_map(|parameter| parameter.strip_prefix("id="));
        let flows = ids
            .map(str::parse::<FlowId>)
            .collect::<Result<_, _>>()
            .map_err(|error| refuse(&error.to_string()))?;
        Ok(Self {
            domain: OsString::from_vec(percent_decode_str(path).collect()).into(),
            flows,
        })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{SCHEME}{}",
            percent_encode(self.domain.as_os_str().as_bytes(), ESCAPED)
        )?;
        let separators = std::iter::once('?').chain(std::iter::repeat('&'));
        self.flows
            .iter()
            .zip(separators)
            .try_for_each(|(id, separator)| write!(f, "{separator}id={id}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_path_survives() {
        for path in [&b"/dev/shm/mxl"[..], "/a b/ü?#&%20\n".as_bytes(), b"/\xff"] {
            let address = Address::new(
                OsString::from_vec(path.into()),
                [FlowId::random(), FlowId::random()],
            );
            assert_eq!(address.to_string().parse::<Address>().unwrap(), address);
        }
        assert_eq!(
            "MXL:///100%?x=1".parse::<Address>().unwrap(),
            Address::new("/100%", [])
        );
    }

    #[test]
    fn a_bad_address_says_why() {
        for (text, reason) in [
            ("file:///x", "start"),
            ("mxl://", "no domain"),
            ("mxl://h:1/x", "host"),
            ("mxl:///x?id=no", "32 hex"),
        ] {
            assert!(
                text.parse::<Address>()
                    .unwrap_err()
                    .to_string()
                    .contains(reason),
                "{text}"
            );
        }
    }
}
