//! The shared secret that admits a client.

use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use hyper::header::HeaderValue;
use subtle::ConstantTimeEq;

use crate::{Error, Result};

const MAX_BYTES: usize = 4096;

/// A bearer token. It has no `Display`, and its `Debug` hides it, so it cannot reach a log.
#[derive(Clone)]
pub struct Token(String);

impl Token {
    /// Takes 1 to 4096 visible ASCII characters.
    pub fn new(secret: impl Into<String>) -> Result<Self> {
        Self::checked(secret.into().into_bytes())
            .map_err(|fault| Error::Config(format!("the token {fault}")))
    }

    /// Reads a token from a file. Line ends after it, and a byte order mark before it, are not
    /// part of it.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(2 * MAX_BYTES as u64).read_to_end(&mut bytes))
            .map_err(Error::io(format!(
                "cannot read the token file {}",
                path.display()
            )))?;
        while matches!(bytes.last(), Some(b'\n' | b'\r')) {
            bytes.pop();
        }
        let secret = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes);
        Self::checked(secret.to_vec()).map_err(|fault| {
            Error::Config(format!(
                "the token in {} {fault}; make one with `openssl rand -hex 32`",
                path.display()
            ))
        })
    }

    fn checked(secret: Vec<u8>) -> Result<Self, &'static str> {
        if secret.is_empty() {
            Err("is empty")
        } else if secret.len() > MAX_BYTES {
            Err("is longer than 4096 bytes")
        } else if !secret.iter().all(u8::is_ascii_graphic) {
            Err("must be one line of visible ASCII characters, without spaces")
        } else {
            Ok(Self(secret.into_iter().map(char::from).collect()))
        }
    }

    /// The value of an `Authorization` header that presents this token.
    pub(crate) fn header(&self) -> HeaderValue {
        let mut value = HeaderValue::try_from(format!("Bearer {}", self.0))
            .expect("a token holds only visible ASCII");
        value.set_sensitive(true);
        value
    }

    /// Whether an `Authorization` header presents this token.
    pub(crate) fn admits(&self, header: Option<&HeaderValue>) -> bool {
        let Some((scheme, secret)) = header.and_then(|h| h.as_bytes().split_at_checked(7)) else {
            return false;
        };
        scheme.eq_ignore_ascii_case(b"bearer ")
            && bool::from(secret.trim_ascii().ct_eq(self.0.as_bytes()))
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(hidden)")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn from_bytes(bytes: &[u8]) -> Result<Token> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), bytes).unwrap();
        Token::from_file(file.path())
    }

    #[test]
    fn line_ends_are_not_part_of_the_token() {
        let header = Token::new("s3cret").unwrap().header();
        for file in ["s3cret", "s3cret\n", "s3cret\r\n", "\u{feff}s3cret\n\n"] {
            assert!(
                from_bytes(file.as_bytes()).unwrap().admits(Some(&header)),
                "{file:?}"
            );
        }
    }

    #[test]
    fn only_the_whole_token_is_admitted() {
        let token = Token::new("s3cret").unwrap();
        assert!(token.admits(Some(&HeaderValue::from_static("bearer s3cret"))));
        assert!(!token.admits(None));
        for wrong in [
            "",
            "Bearer ",
            "Bearer s3cre",
            "Bearer s3cret2",
            "Basic  s3cret",
            "s3cret",
        ] {
            assert!(
                !token.admits(Some(&HeaderValue::from_static(wrong))),
                "{wrong:?}"
            );
        }
    }

    #[test]
    fn bad_files_are_refused_without_showing_their_content() {
        for bad in [
            &b""[..],
            b"\n",
            b"s3cret\nsecond",
            b"s3cret two",
            &[b'x'; 4097],
            b"\xff",
        ] {
            assert!(!from_bytes(bad).unwrap_err().to_string().contains("s3cret"));
        }
        assert!(!format!("{:?}", Token::new("s3cret").unwrap()).contains("s3cret"));
    }
}
