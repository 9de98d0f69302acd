//! Joining, reforming and leaving groups.

use std::ffi::{c_char, c_void};
use std::time::Duration;

use grainline::payload::{Backend, Region};
use grainline_collective::{Error, Group, GroupBuilder};

use super::config::{check_version, list};
use super::fault::invalid;
use crate::error::{Failure, Outcome, guard};
use crate::handle::{Handle, Kind, Pinned, Table};
use crate::pointer::{self, Out};
use crate::status::*;

pub type mxlGroup = Handle<Group>;

static GROUPS: Table<Group> = Table::new(Kind::Group);
const NO_GROUP: Failure = Failure::fixed(MXL_ERR_INVALID_ARG, "the handle is not a live group");

pub fn lookup(group: mxlGroup) -> Outcome<Pinned<Group>> {
    GROUPS.get(group).ok_or(NO_GROUP)
}

#[repr(C)]
pub struct mxlGroupConfig {
    version: u32,
    rank: u32,
    size: u32,
    lanes: u32,
    epoch: u64,
    timeoutNs: u64,
    domain: *const c_char,
    rendezvous: *const c_char,
    tokenFile: *const c_char,
    provider: *const c_char,
}

#[repr(C)]
pub struct mxlGroupInfo {
    epoch: u64,
    rank: u32,
    size: u32,
    localRank: u32,
    nodeCount: u32,
}

impl mxlGroupConfig {
    /// # Safety
    /// The crate's contract holds for the pointers in it.
    unsafe fn apply(&self, mut builder: GroupBuilder) -> Outcome<GroupBuilder> {
        check_version(self.version)?;
        if self.size != 0 {
            builder = builder.rank(self.rank as usize, self.size as usize);
        }
        if self.lanes != 0 {
            builder = builder.lanes(self.lanes as usize);
        }
        if self.epoch != 0 {
            builder = builder.epoch(self.epoch);
        }
        if self.timeoutNs != 0 {
            builder = builder.timeout(Duration::from_nanos(self.timeoutNs));
        }
        // SAFETY: passed on to the caller.
        let text = |pointer, name| unsafe { pointer::optional_text(pointer, name) };
        builder = text(self.domain, "domain")?
            .into_iter()
            .fold(builder, GroupBuilder::domain);
        builder = text(self.rendezvous, "rendezvous")?
            .into_iter()
            .fold(builder, GroupBuilder::rendezvous);
        builder = text(self.tokenFile, "tokenFile")?
            .into_iter()
            .fold(builder, GroupBuilder::token_file);
        let provider = text(self.provider, "provider")?
            .map(str::parse::<grainline_collective::Transport>)
            .transpose()
            .map_err(invalid)?;
        Ok(provider.into_iter().fold(builder, GroupBuilder::provider))
    }
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlJoinGroup(
    name: *const c_char,
    config: *const mxlGroupConfig,
    group: *mut mxlGroup,
) -> mxlStatus {
    guard("mxlJoinGroup", || {
        crate::logging::start();
        // SAFETY: the crate's contract on pointer arguments.
        let (out, builder) = unsafe {
            let (out, builder) = (
                Out::new(group, "group")?,
                Group::builder(pointer::text(name, "name")?),
            );
            match config.as_ref() {
                Some(config) => (out, config.apply(builder)?),
                None => (out, builder),
            }
        };
        out.write(GROUPS.insert(builder.join()?)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlReleaseGroup(group: mxlGroup) -> mxlStatus {
    guard("mxlReleaseGroup", || {
        GROUPS.remove(group).map(drop).ok_or(NO_GROUP)
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlGroupGetInfo(group: mxlGroup, info: *mut mxlGroupInfo) -> mxlStatus {
    guard("mxlGroupGetInfo", || {
        // SAFETY: the crate's contract on pointer arguments.
        let (info, group) = (unsafe { Out::new(info, "info") }?, lookup(group)?);
        info.write(mxlGroupInfo {
            epoch: group.epoch(),
            rank: group.rank() as u32,
            size: group.size() as u32,
            localRank: group.local_rank() as u32,
            nodeCount: group.topology().nodes().len() as u32,
        });
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlGroupAbort(group: mxlGroup) -> mxlStatus {
    guard("mxlGroupAbort", || lookup(group).map(|group| group.abort()))
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlGroupReform(
    group: mxlGroup,
    members: *const u32,
    count: usize,
    next: *mut mxlGroup,
) -> mxlStatus {
    guard("mxlGroupReform", || {
        // SAFETY: the crate's contract on pointer arguments.
        let (members, next) =
            unsafe { (list(members, count, "members")?, Out::new(next, "next")?) };
        let members: Vec<_> = members.iter().map(|&rank| rank as usize).collect();
        next.write(GROUPS.insert(lookup(group)?.reform(&members)?)?);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mxlGroupRegisterBuffer(
    group: mxlGroup,
    base: *mut c_void,
    size: usize,
    backend: *const c_char,
) -> mxlStatus {
    guard("mxlGroupRegisterBuffer", || {
        // SAFETY: the crate's contract on pointer arguments.
        let buffer = match unsafe { pointer::optional_text(backend, "backend") }? {
            Some(name) => {
                let device = Backend::load(name).and_then(|backend| backend.device_of(base as u64));
                let region = device.and_then(|device| device.region_at(base as u64, size));
                region.map_err(Error::from)?
            }
            None => Region::host(base.cast_const().cast(), size),
        };
        // SAFETY: the header asks the caller to keep the buffer valid.
        Ok(unsafe { lookup(group)?.register(buffer) }?)
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlGroupDeregisterBuffer(group: mxlGroup, base: *mut c_void) -> mxlStatus {
    guard("mxlGroupDeregisterBuffer", || {
        Ok(lookup(group)?.deregister(Region::host(base.cast_const().cast(), 0))?)
    })
}
