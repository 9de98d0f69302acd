//! The file in which routes outlast the node, and the domain.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::ErrorKind::{NotADirectory, NotFound};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use grainline::os::FileLock;
use grainline::{Definition, Domain, FlowId};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::Value;
use tempfile::NamedTempFile;

use super::limits::{MAX_ROUTES, MAX_SCHEDULED};
use crate::{Error, Feed, Result, Scheduled};

const VERSION: u64 = 1;
const MAX_BYTES: u64 = 256 << 20;

/// Where the routes of `domain` are kept by default: in systemd's `STATE_DIRECTORY`, or else in
/// `grainline` under `XDG_STATE_HOME` or `~/.local/state`.
pub fn default_routes_file(domain: &Domain) -> Option<PathBuf> {
    let path = |name| (std::env::var_os(name).map(PathBuf::from)).filter(|path| path.is_absolute());
    let state = path("XDG_STATE_HOME").or_else(|| Some(std::env::home_dir()?.join(".local/state")));
    let folder = path("STATE_DIRECTORY").or(state.map(|state| state.join("grainline")))?;
    let name = FlowId::from_name(&domain.path().to_string_lossy());
    Some(folder.join(format!("routes-{name}.json")))
}

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Contents {
    pub routes: Vec<SavedRoute>,
    pub withheld: BTreeSet<FlowId>,
}

impl Contents {
    pub fn parse(bytes: &[u8]) -> Result<Self, Box<dyn std::error::Error>> {
        let text = grainline::text::decode(bytes)?;
        if text.trim().is_empty() {
            return Ok(Self::default());
        }
        let mut contents: Self = match serde_json::from_str::<Value>(&text)?.get("version") {
            Some(version) if *version == VERSION => serde_json::from_str(&text)?,
            Some(other) => Err(format!(
                "it has version {other}, and only {VERSION} is known"
            ))?,
            None => Err("it has no `version`, so it is not a file of routes")?,
        };
        let (mut ids, mut takes) = (BTreeSet::new(), 0);
        for route in &mut contents.routes {
            if !ids.insert(route.definition.id()) {
                Err(format!("two routes have the id {}", route.definition.id()))?;
            }
            route.scheduled.sort_by_key(|take| take.at);
            takes += route.scheduled.len();
        }
        if ids.len() > MAX_ROUTES || takes > MAX_SCHEDULED {
            Err(format!(
                "a node has at most {MAX_ROUTES} routes and {MAX_SCHEDULED} takes"
            ))?;
        }
        Ok(contents)
    }

    pub fn text(&self) -> String {
        let Self { routes, withheld } = self;
        let whole = serde_json::json!({"version": VERSION, "routes": routes, "withheld": withheld});
        format!("{whole:#}\n")
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct SavedRoute {
    #[serde(serialize_with = "write_object", deserialize_with = "read_object")]
    pub definition: Definition,
    #[serde(flatten)]
    pub feed: Feed,
    #[serde(default)]
    pub scheduled: Vec<Scheduled>,
}

impl SavedRoute {
    pub fn new(definition: Definition) -> Self {
        Self {
            definition,
            feed: Feed::default(),
            scheduled: Vec::new(),
        }
    }
}

fn write_object<S: Serializer>(definition: &Definition, to: S) -> Result<S::Ok, S::Error> {
    definition.to_value().serialize(to)
}

fn read_object<'de, D: Deserializer<'de>>(from: D) -> Result<Definition, D::Error> {
    Definition::parse(Value::deserialize(from)?.to_string()).map_err(serde::de::Error::custom)
}

pub(crate) struct RoutesFile {
    pub path: Option<PathBuf>,
    /// Keeps the node of another domain out. It is taken once there is a file.
    lock: Option<FileLock>,
}

impl RoutesFile {
    /// A file that cannot be understood is an error, so that the next save does not destroy it.
    pub(super) fn open(path: Option<PathBuf>) -> Result<(Self, Contents)> {
        // Through any link, which a save would otherwise replace.
        let resolve = |path: &Path| path.canonicalize().or(std::path::absolute(path));
        let path = path.map(|path| resolve(&path).unwrap_or(path));
        let mut file = Self { path, lock: None };
        let is_absent = |cause: io::Error| matches!(cause.kind(), NotFound | NotADirectory);
        let Some(path) = (file.path.clone()).filter(|path| !path.metadata().is_err_and(is_absent))
        else {
            return Ok((file, Contents::default()));
        };
        file.lock(&path)
            .map_err(|cause| cannot_save(&path, &cause))?;
        let contents = read(&path).map_err(|cause| {
            Error::Invalid(format!(
                "cannot use the routes in {path:?}: {cause}; mend the file, or move it away"
            ))
        })?;
        Ok((file, contents))
    }

    fn lock(&mut self, path: &Path) -> io::Result<()> {
        if self.lock.is_none() {
            let path = path.with_added_extension("lock");
            File::options().append(true).create(true).open(&path)?;
            let lock = FileLock::open(&path)?;
            if !lock.try_exclusive()? {
                return Err(io::Error::other("another node is using that file"));
            }
            self.lock = Some(lock);
        }
        Ok(())
    }

    pub(super) fn close(&mut self) {
        self.lock = None;
    }

    /// The first half of a save, which shows before anything is changed whether one can work.
    pub(super) fn begin(&mut self) -> Result<Save> {
        let no_home = "this user has no home to save routes in; give the node --routes FILE";
        let path = (self.path.clone()).ok_or_else(|| Error::Unavailable(no_home.into()))?;
        let folder = path.parent().unwrap_or(&path);
        if self.lock.is_none() && path.exists() {
            let why = format!("{path:?} has appeared since the node started; start the node again");
            return Err(Error::Unavailable(why));
        }
        let made = std::fs::create_dir_all(folder)
            .and_then(|()| self.lock(&path))
            .and_then(|()| NamedTempFile::new_in(folder));
        let file = made.map_err(|cause| cannot_save(&path, &cause))?;
        Ok(Save { file, path })
    }
}

pub(super) struct Save {
    file: NamedTempFile,
    path: PathBuf,
}

impl Save {
    pub(super) fn finish(self, contents: &Contents) -> Result<()> {
        let Self { mut file, path } = self;
        let save = || {
            file.write_all(contents.text().as_bytes())?;
            file.as_file().sync_all()?;
            file.persist(&path)?;
            File::open(path.parent().unwrap_or(&path))?.sync_all()
        };
        save().map_err(|cause| cannot_save(&path, &cause))
    }
}

fn cannot_save(path: &Path, cause: &io::Error) -> Error {
    Error::Unavailable(format!(
        "cannot save routes in {path:?}: {cause}; give the node another --routes FILE"
    ))
}

fn read(path: &Path) -> Result<Contents, Box<dyn std::error::Error>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_BYTES).read_to_end(&mut bytes)?;
    Contents::parse(&bytes)
}
