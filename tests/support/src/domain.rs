//! Domains that last as long as a test.

use std::ffi::OsStr;
use std::path::Path;
use std::time::Duration;

/// An empty directory on tmpfs, removed on drop.
#[derive(Debug)]
pub struct TempDomain(tempfile::TempDir);

impl TempDomain {
    /// A domain with no `options.json`.
    pub fn new() -> Self {
        let directory = tempfile::Builder::new()
            .prefix("grainline-test-")
            .tempdir_in("/dev/shm");
        Self(directory.expect("a temporary domain in /dev/shm"))
    }

    /// A domain whose rings hold `history`. Deep rings keep a test reliable under load.
    pub fn with_history(history: Duration) -> Self {
        let nanoseconds = history.as_nanos();
        Self::with_options(&format!(
            r#"{{"urn:x-mxl:option:history_duration/v1.0": {nanoseconds}}}"#
        ))
    }

    /// A domain with this text as its `options.json`.
    pub fn with_options(json: &str) -> Self {
        let domain = Self::new();
        std::fs::write(domain.path().join("options.json"), json).expect("writing options.json");
        domain
    }

    /// The directory.
    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// The directory as text, for a list of arguments.
    pub fn arg(&self) -> &str {
        self.path().to_str().expect("temporary names are ASCII")
    }

    /// The sorted names in the directory, hidden ones included, apart from `options.json`.
    pub fn entries(&self) -> Vec<String> {
        let mut names: Vec<String> = std::fs::read_dir(self.path())
            .expect("listing the domain")
            .map(|entry| entry.expect("a directory entry").file_name())
            .map(|name| name.to_string_lossy().into_owned())
            .filter(|name| name != "options.json")
            .collect();
        names.sort();
        names
    }
}

impl Default for TempDomain {
    fn default() -> Self {
        Self::new()
    }
}

impl AsRef<Path> for TempDomain {
    fn as_ref(&self) -> &Path {
        self.path()
    }
}

impl AsRef<OsStr> for TempDomain {
    fn as_ref(&self) -> &OsStr {
        self.path().as_os_str()
    }
}
