//! Instances, and the making and releasing of what they own.

use std::collections::HashSet;
use std::ffi::{OsStr, c_char};
use std::mem;
use std::os::unix::ffi::OsStrExt;

use grainline::{Definition, Domain, Error, FlowId, Reader, ReaderOptions, WriterOptions};
use parking_lot::Mutex;

use crate::error::{Failure, Outcome, guard, guard_or};
use crate::handle::{Handle, Kind, Pinned, Table};
use crate::layout::mxlFlowConfigInfo;
use crate::pointer::{self, Out};
use crate::reader::{self, mxlFlowReader};
use crate::registry::Registry;
use crate::status::*;
use crate::sync_group::{GROUPS, Group, mxlFlowSynchronizationGroup};
use crate::writer::{self, OpenWriter, mxlFlowWriter};

pub type mxlInstance = Handle<Instance>;

static INSTANCES: Table<Instance> = Table::new(Kind::Instance);

pub struct Instance {
    // Apart, so that allocating a large ring does not hold up readers.
    readers: Mutex<Registry<Reader>>,
    writers: Mutex<Registry<OpenWriter>>,
    groups: Mutex<HashSet<mxlFlowSynchronizationGroup>>,
    domain: Domain,
}

fn no_instance() -> Failure {
    Failure::argument("`instance` is NULL, destroyed, or not an instance")
}

pub fn lookup(instance: mxlInstance) -> Outcome<Pinned<Instance>> {
    INSTANCES.get(instance).ok_or_else(no_instance)
}

/// # Safety
/// The crate's contract on pointer arguments.
pub unsafe fn flow_id(text: *const c_char) -> Outcome<FlowId> {
    // SAFETY: passed on to the caller.
    unsafe { pointer::text(text, "flowId") }?
        .parse()
        .map_err(|error| Failure::new(MXL_ERR_INVALID_ARG, error))
}

fn require_handle<T>(handle: Handle<T>, name: &'static str) -> Outcome<Handle<T>> {
    if handle.is_null() {
        Err(Failure::null(name))
    } else {
        Ok(handle)
    }
}

impl Instance {
    pub fn domain(&self) -> &Domain {
        &self.domain
    }

    /// The handle, the flow's configuration, and whether this call created the flow.
    fn create_writer(
        &self,
        request: [&[u8]; 2],
    ) -> Outcome<(mxlFlowWriter, mxlFlowConfigInfo, bool)> {
        let (definition, options) = (
            Definition::parse(request[0])?,
            // MXL's programs expect to join a flow that has a writer.
            WriterOptions::new().share(true).with_json(request[1])?,
        );
        let mut writers = self.writers.lock();
        if let Some((handle, held)) = writers.current(definition.id()) {
            if held.request != request {
                // Joining for a moment refuses whatever another instance would be refused.
                self.domain
                    .writer(&definition, &options)?
                    .set_keep_on_release(true);
            }
            writers.add_reference(handle);
            return Ok((handle, held.config(), false));
        }
        let writer = self.domain.writer(&definition, &options)?;
        let created = writer.created();
        let writer = OpenWriter::new(writer, request);
        let config = writer.config();
        Ok((writers.insert(definition.id(), writer)?, config, created))
    }

    fn create_reader(&self, id: FlowId) -> Outcome<mxlFlowReader> {
        let mut readers = self.readers.lock();
        if let Some((handle, _)) = readers.current(id) {
            readers.add_reference(handle);
            return Ok(handle);
        }
        readers.insert(id, self.open_reader(id, &ReaderOptions::new())?)
    }

    /// Makes a reader whose handle is shared with no other call.
    pub fn create_private_reader(
        &self,
        id: FlowId,
        options: &ReaderOptions,
    ) -> Outcome<mxlFlowReader> {
        let reader = self.open_reader(id, options)?;
        self.readers.lock().insert_private(id, reader)
    }

    fn open_reader(&self, id: FlowId, options: &ReaderOptions) -> Outcome<Reader> {
        self.domain
            .reader_with(id, options)
            .map_err(|error| match error {
                // A device flow that has lost its writer. Callers wait for a flow that is not found.
                Error::Gone { .. } => Failure::from(error).with_status(MXL_ERR_FLOW_NOT_FOUND),
                other => other.into(),
            })
    }

    fn release_everything(&self) {
        for group in self.groups.lock().drain() {
            GROUPS.remove(group);
        }
        mem::take(&mut *self.readers.lock());
        mem::take(&mut *self.writers.lock());
    }
}

impl Drop for Instance {
    /// Catches what another thread made while the instance was being destroyed.
    fn drop(&mut self) {
        self.release_everything();
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlCreateInstance(
    domain: *const c_char,
    _options: *const c_char,
) -> mxlInstance {
    guard_or("mxlCreateInstance", Handle::NULL, || {
        crate::logging::start();
        // SAFETY: the crate's contract on pointer arguments.
        let path = OsStr::from_bytes(unsafe { pointer::bytes(domain, "in_mxlDomain") }?);
        let domain = Domain::open(path).inspect_err(|error| tracing::error!("{error}"))?;
        INSTANCES.insert(Instance {
            readers: Mutex::default(),
            writers: Mutex::default(),
            groups: Mutex::default(),
            domain,
        })
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlDestroyInstance(instance: mxlInstance) -> mxlStatus {
    guard("mxlDestroyInstance", || {
        INSTANCES
            .remove(instance)
            .ok_or_else(no_instance)?
            .release_everything();
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlCreateFlowWriter(
    instance: mxlInstance,
    definition: *const c_char,
    options: *const c_char,
    writer: *mut mxlFlowWriter,
    config: *mut mxlFlowConfigInfo,
    created: *mut bool,
) -> mxlStatus {
    guard("mxlCreateFlowWriter", || {
        // SAFETY: the crate's contract on pointer arguments.
        let (request, writer, config, created) = unsafe {
            let request = [
                pointer::bytes(definition, "flowDef")?,
                pointer::bytes(options, "options").unwrap_or_default(),
            ];
            (
                request,
                Out::new(writer, "writer")?,
                Out::optional(config),
                Out::optional(created),
            )
        };
        // Programs written for MXL do not ask for the last error, and the status says little.
        let made = lookup(instance)?
            .create_writer(request)
            .inspect_err(|failure| tracing::error!("{failure}"))?;
        writer.write(made.0);
        config.inspect(|config| config.write(made.1));
        created.inspect(|created| created.write(made.2));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlReleaseFlowWriter(instance: mxlInstance, writer: mxlFlowWriter) -> mxlStatus {
    guard("mxlReleaseFlowWriter", || {
        let instance = lookup(instance)?;
        writer::lookup(require_handle(writer, "writer")?)?;
        instance.writers.lock().release(writer);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlCreateFlowReader(
    instance: mxlInstance,
    id: *const c_char,
    _options: *const c_char,
    reader: *mut mxlFlowReader,
) -> mxlStatus {
    guard("mxlCreateFlowReader", || {
        // SAFETY: the crate's contract on pointer arguments.
        let (id, reader) = unsafe { (flow_id(id)?, Out::new(reader, "reader")?) };
        reader.write(lookup(instance)?.create_reader(id)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlReleaseFlowReader(instance: mxlInstance, reader: mxlFlowReader) -> mxlStatus {
    guard("mxlReleaseFlowReader", || {
        let instance = lookup(instance)?;
        reader::lookup(require_handle(reader, "reader")?)?;
        instance.readers.lock().release(reader);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlCreateFlowSynchronizationGroup(
    instance: mxlInstance,
    group: *mut mxlFlowSynchronizationGroup,
) -> mxlStatus {
    guard("mxlCreateFlowSynchronizationGroup", || {
        // SAFETY: the crate's contract on pointer arguments.
        let group = unsafe { Out::new(group, "group") }?;
        let instance = lookup(instance)?;
        let handle = GROUPS.insert(Group::default())?;
        instance.groups.lock().insert(handle);
        group.write(handle);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlReleaseFlowSynchronizationGroup(
    instance: mxlInstance,
    group: mxlFlowSynchronizationGroup,
) -> mxlStatus {
    guard("mxlReleaseFlowSynchronizationGroup", || {
        let instance = lookup(instance)?;
        // As in MXL, a group that the instance does not know is no error.
        if instance
            .groups
            .lock()
            .remove(&require_handle(group, "group")?)
        {
            GROUPS.remove(group);
        }
        Ok(())
    })
}
