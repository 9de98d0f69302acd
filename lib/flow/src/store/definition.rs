//! A flow's `flow_def.json`, which producers may save again at any time.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use super::create::PLAIN_FILE_MODE;
use super::directory::FlowDirectory;
use super::names::{DEFINITION, NEW_DEFINITION};
use crate::definition::Definition;
use crate::interrupt::Interrupt;
use crate::json;

/// How long a listing gives a producer to finish saving.
pub(crate) const SAVE_TIMEOUT: Duration = Duration::from_millis(200);
const RETRY_INTERVAL: Duration = Duration::from_millis(5);

/// The stored text. If it is missing or is not whole JSON, someone may be saving it, so this tries
/// again until `timeout` after the last change.
pub(crate) fn read(
    directory: &FlowDirectory,
    timeout: Duration,
    interrupt: &Interrupt,
) -> io::Result<Vec<u8>> {
    let began = Instant::now();
    loop {
        let text = directory.read_json(DEFINITION);
        let is_whole = |bytes: &Vec<u8>| {
            bytes.len() > json::MAX_BYTES
                || json::decode(bytes).is_ok_and(|text| json::object(&text).is_ok())
        };
        if text.as_ref().is_ok_and(is_whole) {
            return text;
        }
        let path = directory.path();
        let changed = (path.join(DEFINITION).metadata())
            .or_else(|_| path.metadata())
            .and_then(|metadata| metadata.modified());
        let age = changed.map_or(timeout, |changed| changed.elapsed().unwrap_or_default());
        if age.max(began.elapsed()) >= timeout || interrupt.sleep(RETRY_INTERVAL).is_err() {
            return text;
        }
    }
}

/// The stored definition as it is at this moment, if it is valid.
pub(crate) fn read_now(directory: &FlowDirectory) -> Option<Definition> {
    Definition::parse(directory.read_json(DEFINITION).ok()?).ok()
}

/// Replaces the text in one step. The caller has the directory's lock.
pub(crate) fn replace(directory: &FlowDirectory, definition: &Definition) -> io::Result<()> {
    let at = directory.descriptor();
    let discard = || rustix::fs::unlinkat(at, NEW_DEFINITION, rustix::fs::AtFlags::empty());
    let _ = discard();
    (directory.create_file(NEW_DEFINITION, PLAIN_FILE_MODE))
        .and_then(|mut file| file.write_all(definition.json().as_bytes()))
        .and_then(|()| Ok(rustix::fs::renameat(at, NEW_DEFINITION, at, DEFINITION)?))
        .inspect_err(|_| discard().unwrap_or_default())
}
