//! Reading and writing the JSON files: traces, reports and benchmark results.

use std::fs::{File, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

/// The kinds of file, by their `format` key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Format {
    Trace,
    Report,
    Bench,
}

impl Format {
    /// The newest version of each.
    pub const VERSION: u64 = 1;

    pub fn key(self) -> &'static str {
        match self {
            Self::Trace => "grainline-trace",
            Self::Report => "grainline-canary",
            Self::Bench => "grainline-bench",
        }
    }

    pub fn noun(self) -> &'static str {
        match self {
            Self::Trace => "a trace",
            Self::Report => "a replay's report",
            Self::Bench => "a benchmark's result",
        }
    }
}

/// Reads a file or a pipe of at most `mebibytes`.
pub(crate) fn read(path: &Path, mebibytes: u64) -> Result<Vec<u8>> {
    let (file, limit) = (File::open(path)?, mebibytes << 20);
    let mut bytes = Vec::new();
    let fits = file.metadata()?.len() <= limit
        && file.take(limit + 1).read_to_end(&mut bytes)? as u64 <= limit;
    ensure!(fits, "it is over the limit of {mebibytes} MiB");
    Ok(bytes)
}

/// JSON text of a known format and version.
pub(crate) struct Document {
    text: String,
    pub format: Format,
}

impl Document {
    pub fn new(bytes: Vec<u8>) -> Result<Self> {
        #[derive(Deserialize)]
        struct Heading {
            format: Option<String>,
            version: Option<u64>,
        }
        ensure!(
            !bytes.starts_with(&[0x1f, 0x8b]),
            "it is compressed; unpack it with gunzip"
        );
        let text = grainline::text::decode(&bytes)?.into_owned();
        match text.trim_start().chars().next() {
            None => bail!("it is empty"),
            Some('{') => {}
            Some(other) => bail!("it is not a JSON object: it starts with {other:?}"),
        }
        let heading: Heading = parse(&text)?;
        let key = heading
            .format
            .context("it has no `format`, so grainline did not write it")?;
        let format = [Format::Trace, Format::Report, Format::Bench]
            .into_iter()
            .find(|format| format.key() == key)
            .with_context(|| format!("its format, {:?}, is unknown", clip(&key)))?;
        match heading.version {
            Some(1..=Format::VERSION) => Ok(Self { text, format }),
            None | Some(0) => bail!("it has no `version`"),
            Some(version) => bail!(
                "it has version {version}, and this release reads up to {}; use a later release",
                Format::VERSION
            ),
        }
    }

    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        parse(&self.text)
    }
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T> {
    serde_json::from_str(text).map_err(|error| {
        let place = format!(" at line {} column {}", error.line(), error.column());
        let whole = error.to_string();
        let cause = clip(whole.strip_suffix(&place).unwrap_or(&whole));
        let near = excerpt(text, &error);
        match error.classify() {
            serde_json::error::Category::Eof => anyhow!("it is cut short{place}"),
            serde_json::error::Category::Data => {
                anyhow!("it is damaged{place}, near {near:?}: {cause}")
            }
            _ => anyhow!("it is not valid JSON{place}, near {near:?}: {cause}"),
        }
    })
}

/// The text around an error, which shows the key. A trace is one long line.
fn excerpt<'a>(text: &'a str, error: &serde_json::Error) -> &'a str {
    let line = text.lines().nth(error.line().saturating_sub(1));
    let (line, column) = (line.unwrap_or_default(), error.column());
    let start = line.floor_char_boundary(column.saturating_sub(30));
    line[start..line.floor_char_boundary(column + 10)].trim()
}

/// Keeps a file's own text from flooding a message.
pub(crate) fn clip(text: &str) -> &str {
    grainline::text::clip(text, 200)
}

/// A file that will be written in one step, so that it is either whole or as it was.
#[derive(Debug)]
pub struct Destination(PathBuf);

impl Destination {
    /// Checks that the file can be written, before the work that fills it is done.
    pub fn new(path: &Path) -> Result<Self> {
        // A link stays a link.
        let this = Self(path.canonicalize().unwrap_or_else(|_| path.to_owned()));
        let names_a_folder = path.as_os_str().as_encoded_bytes().ends_with(b"/");
        ensure!(
            !names_a_folder && this.0.metadata().map_or(true, |found| found.is_file()),
            "cannot write to {path:?}: it is not a regular file"
        );
        this.draft()
            .with_context(|| format!("cannot write to {path:?}"))?;
        Ok(this)
    }

    /// Whether writing it would replace `other`.
    pub fn is(&self, other: &Path) -> bool {
        other.canonicalize().is_ok_and(|other| other == self.0)
    }

    fn draft(&self) -> std::io::Result<NamedTempFile> {
        let folder = self.0.parent().filter(|folder| *folder != "");
        tempfile::Builder::new()
            .prefix(".grainline-")
            .permissions(Permissions::from_mode(0o666))
            .tempfile_in(folder.unwrap_or(Path::new(".")))
            // The draft's own name would only confuse.
            .map_err(|error| error.kind().into())
    }

    pub(crate) fn write(&self, bytes: &[u8]) -> Result<()> {
        let write = || -> std::io::Result<()> {
            let draft = self.draft()?;
            draft.as_file().write_all(bytes)?;
            draft.as_file().sync_all()?;
            draft.persist(&self.0)?;
            Ok(())
        };
        write().with_context(|| format!("cannot write to {:?}", self.0))
    }
}
