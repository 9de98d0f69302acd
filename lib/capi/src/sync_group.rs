//! Synchronization groups.

use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline::Error;
use parking_lot::Mutex;

use crate::error::{Failure, Outcome, guard};
use crate::handle::{Handle, Kind, Pinned, Table};
use crate::layout::MXL_GRAIN_VALID_SLICES_ALL;
use crate::reader::{self, READERS, mxlFlowReader};
use crate::status::*;

pub type mxlFlowSynchronizationGroup = Handle<Group>;

pub static GROUPS: Table<Group> = Table::new(Kind::SyncGroup);

/// It holds handles, not readers, so a released reader leaves every group without being told.
#[derive(Default)]
pub struct Group {
    /// A wait takes the list as it is, and holds no lock.
    members: Mutex<Arc<Vec<Member>>>,
}

#[derive(Clone)]
struct Member {
    reader: mxlFlowReader,
    min_slices: u16,
}

impl Group {
    /// Makes `reader` a member that waits for `min_slices`, or with `None` removes it.
    fn set(&self, reader: mxlFlowReader, min_slices: Option<u16>) {
        let mut members = self.members.lock();
        let members = Arc::make_mut(&mut members);
        members.retain(|member| member.reader != reader && READERS.get(member.reader).is_some());
        members.extend(min_slices.map(|min_slices| Member { reader, min_slices }));
    }
}

fn lookup(group: mxlFlowSynchronizationGroup) -> Outcome<Pinned<Group>> {
    GROUPS.get(group).ok_or(Failure::argument(
        "`group` is NULL, released, or not a group",
    ))
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlFlowSynchronizationGroupAddReader(
    group: mxlFlowSynchronizationGroup,
    reader: mxlFlowReader,
) -> mxlStatus {
    guard("mxlFlowSynchronizationGroupAddReader", || {
        let group = lookup(group)?;
        reader::lookup(reader)?;
        group.set(reader, Some(MXL_GRAIN_VALID_SLICES_ALL));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlFlowSynchronizationGroupAddPartialGrainReader(
    group: mxlFlowSynchronizationGroup,
    reader: mxlFlowReader,
    min_slices: u16,
) -> mxlStatus {
    guard("mxlFlowSynchronizationGroupAddPartialGrainReader", || {
        let group = lookup(group)?;
        reader::of_grains(&*reader::lookup(reader)?)?;
        group.set(reader, Some(min_slices));
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlFlowSynchronizationGroupRemoveReader(
    group: mxlFlowSynchronizationGroup,
    reader: mxlFlowReader,
) -> mxlStatus {
    guard("mxlFlowSynchronizationGroupRemoveReader", || {
        if reader.is_null() {
            return Err(Failure::null("reader"));
        }
        lookup(group)?.set(reader, None);
        Ok(())
    })
}

#[unsafe(no_mangle)]
pub extern "C" fn mxlFlowSynchronizationGroupWaitForDataAt(
    group: mxlFlowSynchronizationGroup,
    timestamp: u64,
    timeout_ns: u64,
) -> mxlStatus {
    guard("mxlFlowSynchronizationGroupWaitForDataAt", || {
        let (start, timeout) = (Instant::now(), Duration::from_nanos(timeout_ns));
        let members = Arc::clone(&lookup(group)?.members.lock());
        for member in members.iter() {
            let Some(reader) = READERS.get(member.reader) else {
                continue;
            };
            match reader.wait_for_instant(
                timestamp,
                member.min_slices,
                timeout.saturating_sub(start.elapsed()),
            ) {
                // An interrupted reader has been released, and so has left the group.
                Ok(()) | Err(Error::Interrupted) => {}
                Err(error) => return Err(error.into()),
            }
        }
        Ok(())
    })
}
