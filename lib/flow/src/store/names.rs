//! The names of things in a domain.

use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use crate::id::FlowId;

pub(crate) const DOMAIN_OPTIONS: &str = "options.json";
pub(crate) const DEFINITION: &str = "flow_def.json";
pub(crate) const NEW_DEFINITION: &str = "flow_def.json.new";
pub(crate) const DATA: &str = "data";
pub(crate) const ACCESS: &str = "access";
pub(crate) const CHANNELS: &str = "channels";
pub(crate) const GRAINS: &str = "grains";
/// Takes the place of [`GRAINS`] in a flow that stock readers must fail to open.
pub(crate) const HIDDEN_GRAINS: &str = "slots";
/// Says that a flow is a replica, and of what. The mirror writes and reads it.
pub(crate) const REPLICA_MARKER: &str = "grainline-replica.json";

/// The folder of the host's node.
pub(crate) const NODE: &str = ".grainline-node";

/// Starts the name of any directory that is being built or taken down.
pub(crate) const SCRATCH_PREFIX: &str = ".mxl-tmp-";
/// Starts the name of ours, whose owner holds a lock on the directory itself.
pub(crate) const OWN_SCRATCH_PREFIX: &str = ".mxl-tmp-grainline-";

const FLOW_SUFFIX: &str = ".mxl-flow";

pub(crate) fn flow_path(domain: &Path, id: FlowId) -> PathBuf {
    domain.join(format!("{id}{FLOW_SUFFIX}"))
}

/// The id in a directory's name, if it is spelled as writers spell it.
pub(crate) fn flow_id(name: &OsStr) -> Option<FlowId> {
    let stem = name.to_str()?.strip_suffix(FLOW_SUFFIX)?;
    stem.parse()
        .ok()
        .filter(|id: &FlowId| id.to_string() == stem)
}

pub(crate) fn slot_file(folder: &str, slot: u32) -> String {
    format!("{folder}/data.{slot}")
}

pub(crate) fn new_scratch_name() -> String {
    format!("{OWN_SCRATCH_PREFIX}{}", uuid::Uuid::new_v4().simple())
}
