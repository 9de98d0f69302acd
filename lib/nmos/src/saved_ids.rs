//! The files that keep ids and settings across a restart.

use std::collections::BTreeMap;
use std::fs::Permissions;
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use grainline::{Domain, FlowId};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tempfile::NamedTempFile;
use uuid::Uuid;

use crate::Error;
use crate::connection::{Settings, is_id};
use crate::resources::Identity;

const VERSION: u32 = 1;
const MAX_FILE_BYTES: u64 = 16 << 20;

/// What only NMOS knows. Routes and disabled Senders are the node's to keep.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Saved {
    version: u32,
    node_id: FlowId,
    /// What a controller last activated, by destination.
    #[serde(default)]
    pub receivers: BTreeMap<FlowId, Settings>,
}

#[derive(Debug)]
pub(crate) struct SavedIds {
    path: PathBuf,
    pub saved: Saved,
    written: Option<Saved>,
}

impl SavedIds {
    pub fn open(path: PathBuf) -> Result<Self, Error> {
        let written: Option<Saved> = read(&path)?;
        let saved = written.clone().unwrap_or_else(|| Saved {
            version: VERSION,
            node_id: FlowId::random(),
            receivers: BTreeMap::new(),
        });
        if saved.version != VERSION {
            return Err(unusable(&path, "another release of Grainline wrote it"));
        }
        let mut store = Self {
            path,
            saved,
            written,
        };
        store.save()?;
        Ok(store)
    }

    /// Writes the file, if anything has changed.
    pub fn save(&mut self) -> Result<(), Error> {
        if self.written.as_ref() != Some(&self.saved) {
            write(&self.path, &self.saved).map_err(|cause| unusable(&self.path, cause))?;
            self.written = Some(self.saved.clone());
        }
        Ok(())
    }

    /// Reads the domain's `domain_def.json`, or gives it one. Its id derives from the node's, so
    /// that it is the same after a reboot has emptied the domain.
    pub fn identity(&self, domain: &Domain) -> Result<Identity, Error> {
        #[derive(Deserialize)]
        struct DomainDefinition {
            id: FlowId,
            label: Option<String>,
        }

        let node = Uuid::from_bytes(self.saved.node_id.to_bytes());
        let system = rustix::system::uname();
        let host_name = system.nodename().to_string_lossy().into_owned();
        let mut domain_id = Uuid::new_v5(&node, b"domain").to_string();
        let mut domain_label = format!("{host_name}:{}", domain.path().display());
        let path = domain.path().join("domain_def.json");
        if let Some(DomainDefinition { id, label }) = read(&path)? {
            domain_id = id.to_string();
            domain_label = label.unwrap_or(domain_label);
            if !is_id(&domain_id, 15) {
                return Err(unusable(&path, "its id is no standard UUID; try `uuidgen`"));
            }
        } else {
            let definition =
                json!({ "id": domain_id, "label": domain_label, "description": "", "tags": {} });
            write(&path, &definition).map_err(|cause| unusable(&path, cause))?;
        }
        Ok(Identity {
            node,
            host_name,
            domain_id,
            domain_label,
        })
    }
}

fn read<T: DeserializeOwned>(path: &Path) -> Result<Option<T>, Error> {
    let bytes = match std::fs::metadata(path) {
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => return Ok(None),
        Ok(found) if !found.is_file() || found.len() > MAX_FILE_BYTES => {
            return Err(unusable(path, "it is not a file of at most 16 MiB"));
        }
        _ => std::fs::read(path).map_err(|cause| unusable(path, cause))?,
    };
    let text = grainline::text::decode(&bytes).map_err(|cause| unusable(path, cause))?;
    serde_json::from_str(&text)
        .map(Some)
        .map_err(|cause| unusable(path, cause))
}

fn write(path: &Path, value: &impl Serialize) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    std::fs::create_dir_all(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    writeln!(file, "{}", serde_json::to_string_pretty(value)?)?;
    (file.as_file()).set_permissions(Permissions::from_mode(0o644))?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

fn unusable(path: &Path, reason: impl ToString) -> Error {
    Error::File {
        path: path.into(),
        reason: grainline::text::Printable(reason.to_string()).to_string(),
    }
}
