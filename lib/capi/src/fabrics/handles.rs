//! Fabrics instances, and the life of the targets and initiators that they own.

use std::ffi::c_char;

use grainline_fabric::mxl::{Initiator, Target, TargetInfo};
use parking_lot::Mutex;

use super::failure::invalid;
use crate::error::{Failure, Outcome, guard};
use crate::handle::{Handle, Kind, Pinned, Table};
use crate::instance::{self, mxlInstance};
use crate::pointer::Out;
use crate::status::*;

pub type mxlFabricsInstance = Handle<Fabrics>;
pub type mxlFabricsTarget = Handle<End<Target>>;
pub type mxlFabricsInitiator = Handle<End<Initiator>>;
pub type mxlFabricsTargetInfo = Handle<TargetInfo>;

static INSTANCES: Table<Fabrics> = Table::new(Kind::FabricsInstance);
static TARGETS: Table<End<Target>> = Table::new(Kind::FabricsTarget);
static INITIATORS: Table<End<Initiator>> = Table::new(Kind::FabricsInitiator);
pub static TARGET_INFOS: Table<TargetInfo> = Table::new(Kind::FabricsTargetInfo);

pub struct Fabrics {
    targets: Children<Target>,
    initiators: Children<Initiator>,
}

/// A target or an initiator, which is empty until it is set up.
pub struct End<T>(Mutex<Option<T>>);

impl<T> End<T> {
    pub fn with<R>(&self, call: impl FnOnce(&mut T) -> Outcome<R>) -> Outcome<R> {
        call(self.0.lock().as_mut().ok_or(Failure::fixed(
            MXL_ERR_INVALID_STATE,
            "it has not been set up",
        ))?)
    }

    /// The old set-up goes first, since the new one may want its port.
    pub fn set_up(&self, open: impl FnOnce() -> Outcome<T>) -> Outcome {
        let mut end = self.0.lock();
        *end = None;
        *end = Some(open()?);
        Ok(())
    }
}

struct Children<T: 'static> {
    table: &'static Table<End<T>>,
    handles: Mutex<Vec<Handle<End<T>>>>,
}

impl<T> Children<T> {
    fn new(table: &'static Table<End<T>>) -> Self {
        Self {
            table,
            handles: Mutex::default(),
        }
    }

    fn create(&self) -> Outcome<Handle<End<T>>> {
        let handle = self.table.insert(End(Mutex::new(None)))?;
        self.handles.lock().push(handle);
        Ok(handle)
    }

    fn destroy(&self, handle: Handle<End<T>>) -> Outcome {
        let mut handles = self.handles.lock();
        let at = handles.iter().position(|&own| own == handle);
        handles.swap_remove(at.ok_or(invalid("the instance has no such handle"))?);
        self.table.remove(handle);
        Ok(())
    }
}

impl<T> Drop for Children<T> {
    fn drop(&mut self) {
        for handle in self.handles.lock().drain(..) {
            self.table.remove(handle);
        }
    }
}

const NO_INSTANCE: Failure = invalid("not a live fabrics instance");
pub const NO_TARGET_INFO: Failure = invalid("not live target information");

pub fn fabrics(handle: mxlFabricsInstance) -> Outcome<Pinned<Fabrics>> {
    INSTANCES.get(handle).ok_or(NO_INSTANCE)
}

pub fn target(handle: mxlFabricsTarget) -> Outcome<Pinned<End<Target>>> {
    TARGETS.get(handle).ok_or(invalid("not a live target"))
}

pub fn initiator(handle: mxlFabricsInitiator) -> Outcome<Pinned<End<Initiator>>> {
    INITIATORS
        .get(handle)
        .ok_or(invalid("not a live initiator"))
}

pub fn target_info(handle: mxlFabricsTargetInfo) -> Outcome<Pinned<TargetInfo>> {
    TARGET_INFOS.get(handle).ok_or(NO_TARGET_INFO)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFabricsCreateInstance(
    in_instance: mxlInstance,
    _options: *const c_char,
    out_fabricsInstance: *mut mxlFabricsInstance,
) -> mxlStatus {
    guard("mxlFabricsCreateInstance", || {
        // SAFETY: the crate's contract for pointers.
        let out = unsafe { Out::new(out_fabricsInstance, "out_fabricsInstance") }?;
        instance::lookup(in_instance)?;
        out.write(INSTANCES.insert(Fabrics {
            targets: Children::new(&TARGETS),
            initiators: Children::new(&INITIATORS),
        })?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlFabricsDestroyInstance(in_instance: mxlFabricsInstance) -> mxlStatus {
    guard("mxlFabricsDestroyInstance", || {
        INSTANCES.remove(in_instance).map(drop).ok_or(NO_INSTANCE)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFabricsCreateTarget(
    in_fabricsInstance: mxlFabricsInstance,
    out_target: *mut mxlFabricsTarget,
) -> mxlStatus {
    guard("mxlFabricsCreateTarget", || {
        // SAFETY: the crate's contract for pointers.
        let out = unsafe { Out::new(out_target, "out_target") }?;
        out.write(fabrics(in_fabricsInstance)?.targets.create()?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlFabricsDestroyTarget(
    in_fabricsInstance: mxlFabricsInstance,
    in_target: mxlFabricsTarget,
) -> mxlStatus {
    guard("mxlFabricsDestroyTarget", || {
        fabrics(in_fabricsInstance)?.targets.destroy(in_target)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlFabricsCreateInitiator(
    in_fabricsInstance: mxlFabricsInstance,
    out_initiator: *mut mxlFabricsInitiator,
) -> mxlStatus {
    guard("mxlFabricsCreateInitiator", || {
        // SAFETY: the crate's contract for pointers.
        let out = unsafe { Out::new(out_initiator, "out_initiator") }?;
        out.write(fabrics(in_fabricsInstance)?.initiators.create()?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlFabricsDestroyInitiator(
    in_fabricsInstance: mxlFabricsInstance,
    in_initiator: mxlFabricsInitiator,
) -> mxlStatus {
    guard("mxlFabricsDestroyInitiator", || {
        fabrics(in_fabricsInstance)?
            .initiators
            .destroy(in_initiator)
    })
}
