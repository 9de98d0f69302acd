//! The shared secret that admits a peer.

use std::fmt;
use std::fs::File;
use std::io::{Read, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use subtle::ConstantTimeEq;

use crate::{Error, Result};

const MAX_BYTES: usize = 4096;

/// A shared secret. It has no `Display`, and its `Debug` hides it, so it cannot reach a log.
#[derive(Clone)]
pub struct Token(String);

impl Token {
    /// Takes 1 to 4096 visible ASCII characters.
    pub fn new(secret: impl Into<String>) -> Result<Self> {
        Self::checked(secret.into()).map_err(|fault| Error::Config(format!("the token {fault}")))
    }

    /// 256 random bits.
    pub fn generate() -> Self {
        let mut bytes = [0; 32];
        aws_lc_rs::rand::fill(&mut bytes).expect("the kernel has random bytes");
        Self(bytes.map(|byte| format!("{byte:02x}")).concat())
    }

    /// Reads a token from a text file. White space around it is not part of it.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self> {
        let path = path.as_ref();
        let mut bytes = Vec::new();
        File::open(path)
            .and_then(|file| file.take(4 * MAX_BYTES as u64).read_to_end(&mut bytes))
            .map_err(|cause| {
                Error::Config(format!("cannot read the token file {path:?}: {cause}"))
            })?;
        Self::checked(encoding_rs::UTF_8.decode(&bytes).0.trim().into()).map_err(|fault| {
            Error::Config(format!(
                "the token in {path:?} {fault}; make one with `grainline token FILE`"
            ))
        })
    }

    /// Writes the token to a new file that only its owner can read.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let mut options = File::options();
        (options.write(true).create_new(true).mode(0o600).open(path))
            .and_then(|mut file| writeln!(file, "{}", self.0).and_then(|()| file.sync_all()))
            .map_err(|cause| Error::Config(format!("cannot make the token file {path:?}: {cause}")))
    }

    /// The secret itself, to hand to a peer that is already trusted.
    pub fn expose(&self) -> &str {
        &self.0
    }

    /// Compares in a time that does not depend on where the two differ.
    pub fn matches(&self, presented: &[u8]) -> bool {
        presented.ct_eq(self.0.as_bytes()).into()
    }

    fn checked(secret: String) -> Result<Self, &'static str> {
        if secret.is_empty() {
            Err("is empty")
        } else if secret.len() > MAX_BYTES {
            Err("is longer than 4096 bytes")
        } else if !secret.bytes().all(|byte| byte.is_ascii_graphic()) {
            Err("must be one line of visible ASCII characters, without spaces")
        } else {
            Ok(Self(secret))
        }
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(hidden)")
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    fn from_bytes(bytes: &[u8]) -> Result<Token> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(file.path(), bytes).unwrap();
        Token::from_file(file.path())
    }

    #[test]
    fn a_file_gives_the_same_token_however_it_was_saved() {
        for file in [
            &b"s3"[..],
            b"s3\r\n",
            b" s3 \t \n\n",
            b"\xef\xbb\xbfs3\n",
            b"\xff\xfes\x003\x00\r\x00\n\x00",
        ] {
            assert_eq!(from_bytes(file).unwrap().expose(), "s3", "{file:?}");
        }
    }

    #[test]
    fn only_the_whole_token_matches() {
        let token = Token::new("s3cret").unwrap();
        let tried = ["s3cret", "", "s3cre", "s3cret2"];
        let matched = tried.map(|text| token.matches(text.as_bytes()));
        assert_eq!(matched, [true, false, false, false]);
    }

    #[test]
    fn bad_files_are_refused_without_showing_their_content() {
        let long = b"s3cret".repeat(1000);
        for bad in [&b""[..], b"\n", b"s3cret\nb", b"s3cret b", &long, b"\xff"] {
            assert!(!from_bytes(bad).unwrap_err().to_string().contains("s3cret"));
        }
        assert!(!format!("{:?}", Token::new("s3cret").unwrap()).contains("s3cret"));
    }

    #[test]
    fn a_saved_token_is_private_and_never_replaces_another() {
        let folder = tempfile::tempdir().unwrap();
        let (path, token) = (folder.path().join("token"), Token::generate());
        token.save(&path).unwrap();
        Token::generate().save(&path).unwrap_err();
        assert_eq!(Token::from_file(&path).unwrap().expose(), token.expose());
        assert_eq!(path.metadata().unwrap().permissions().mode() & 0o777, 0o600);
        assert_ne!(Token::generate().expose(), token.expose());
    }
}
