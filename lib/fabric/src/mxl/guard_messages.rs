//! The messages that two Grainline ends add to MXL's wire.
//!
//! The initiator writes a grain's slices with no immediate data, checks that its source still holds
//! the grain, and then writes a [`Commit`] into the target's mailbox. Only a commit makes slices
//! readable. Small grains and samples are copied, checked, and sent behind the commit in one write.
//! The target answers with a [`Credit`] once its program has dealt with a commit, and the initiator
//! starts no grain in a slot whose last commit is unanswered. `docs/internals/formats.md` has the layouts.

use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

const _: () = assert!(cfg!(target_endian = "little") && COMMIT == 320);

/// The bytes of a commit, before any media that it carries.
pub(super) const COMMIT: usize = size_of::<Commit>();
/// Grains up to this size travel inside commits. Copying them costs less than a second write.
pub(super) const SMALL_GRAIN: usize = 16 << 10;
/// No guarded target has this many slots or entries, so a slot number with this bit marks a commit.
pub(super) const COMMIT_MARK: u32 = 0x8000;

/// The index in a guarded header. It fails the check of whoever holds the slot's grain, even when
/// the same grain is sent again. The commit brings the true index.
pub(super) const UNCOMMITTED: u64 = u64::MAX;

const MAGIC: [u8; 4] = *b"GLn\x01";

/// How many entries of `stride` bytes a mailbox or a queue of transfers has.
pub(super) fn entries(stride: usize) -> usize {
    ((2 << 20) / stride).clamp(4, 256)
}

/// The immediate data of a commit in mailbox entry `entry`.
pub(super) fn announce(entry: u16) -> u32 {
    COMMIT_MARK | u32::from(entry) << 16
}

/// The mailbox entry that immediate data names, if it names one.
pub(super) fn announced(data: u32) -> Option<usize> {
    (data & 0xffff == COMMIT_MARK).then_some(data as usize >> 16)
}

/// Commits a transfer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Commit {
    magic: [u8; 4],
    pub flags: u32,
    pub reply: Reply,
    /// Counts the session's commits from 0.
    pub sequence: u64,
    pub index: u64,
    /// Comes back in each credit.
    pub token: u16,
    pub slot: u16,
    pub start: u16,
    pub end: u16,
    name_len: u16,
    /// Not 0 if the media follows the commit.
    pub inline: u16,
    /// The blocks of an inline header that hold only zeros, and do not follow.
    pub omitted: u16,
    _padding: u16,
    name: [u8; 256],
}

/// Where credits go. Each commit repeats it, so no handshake is needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Reply {
    /// Random, and new with each connection.
    pub session: u64,
    pub address: u64,
    pub key: u64,
}

impl Commit {
    /// What all of a session's commits have in common.
    pub fn new(reply: Reply) -> Self {
        let mut commit = Self::new_zeroed();
        (commit.magic, commit.reply, commit.token) = (MAGIC, reply, reply.session as u16);
        commit
    }

    /// The initiator's address on a datagram provider, of at most 256 bytes.
    pub fn name(&self) -> &[u8] {
        &self.name[..self.name_len.into()]
    }

    pub fn set_name(&mut self, name: &[u8]) {
        self.name[..name.len()].copy_from_slice(name);
        self.name_len = name.len() as u16;
    }

    pub fn decode(bytes: [u8; COMMIT]) -> Option<Self> {
        let commit: Self = zerocopy::transmute!(bytes);
        (commit.magic == MAGIC && commit.name_len <= 256).then_some(commit)
    }
}

/// The immediate data that says how many of a session's commits the target's program has dealt
/// with. The count's low bits are enough, because no mailbox has that many entries.
pub(super) fn credit(token: u16, count: u64) -> u32 {
    u32::from(token) << 16 | u32::from(count as u16)
}

/// A credit's whole count, given the last one and how many commits were sent. Older credits change nothing.
pub(super) fn credited(data: u32, last: u64, sent: u64) -> u64 {
    let count = last + u64::from((data as u16).wrapping_sub(last as u16));
    if count <= sent { count } else { last }
}

/// The private data of a guarded connection. Stock targets have room for only eight bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Hello {
    version: u8,
    pub lane: u8,
    /// The low bits of the session, which group its lanes.
    pub session: u16,
    /// The low bits of the target's id, so that a restarted target turns the old keys away.
    pub target: u32,
}

impl Hello {
    const VERSION: u8 = 1;

    pub fn new(target: u64, session: u64, lane: u8) -> Self {
        Self {
            version: Self::VERSION,
            lane,
            session: session as u16,
            target: target as u32,
        }
    }

    /// `None` for a stock initiator, which sends nothing; `verbs` pads that with zeros.
    pub fn decode(data: &[u8]) -> Option<Self> {
        let (hello, _) = Self::read_from_prefix(data).ok()?;
        (hello.version == Self::VERSION).then_some(hello)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_commit_keeps_its_layout() {
        let reply = Reply {
            session: 2,
            address: 3,
            key: 4,
        };
        let mut commit = Commit {
            flags: 1,
            sequence: 5,
            index: 6,
            token: 7,
            slot: 8,
            start: 9,
            end: 10,
            inline: 1,
            omitted: 11,
            ..Commit::new(reply)
        };
        commit.set_name(b"peer");
        let mut bytes: [u8; COMMIT] = zerocopy::transmute!(commit);
        assert_eq!(&bytes[..4], b"GLn\x01");
        assert_eq!(
            [4, 8, 16, 24, 32, 40, 48, 50, 52, 54, 60].map(|at| bytes[at]),
            [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]
        );
        assert_eq!((bytes[56], bytes[58], &bytes[64..68]), (4, 1, &b"peer"[..]));
        assert_eq!(
            (Commit::decode(bytes), commit.name()),
            (Some(commit), &b"peer"[..])
        );
        bytes[57] = 1;
        assert_eq!(Commit::decode(bytes), None);
        assert_eq!(Commit::decode([0; COMMIT]), None);
    }

    #[test]
    fn credits_cross_the_wrap_and_never_go_back_or_run_ahead() {
        assert_eq!(credit(9, 0x1_0002), 0x0009_0002);
        let widen = |count| credited(credit(9, count), 65_530, 65_540);
        assert_eq!(
            [65_529, 65_530, 65_538, 65_541].map(widen),
            [65_530, 65_530, 65_538, 65_530]
        );
    }

    #[test]
    fn a_stock_initiator_sends_no_hello() {
        let hello = Hello::new(0x0102_0304, 5, 3);
        assert_eq!(hello.as_bytes(), [1, 3, 5, 0, 4, 3, 2, 1]);
        assert_eq!(
            Hello::decode(&[hello.as_bytes(), &[0; 48]].concat()),
            Some(hello)
        );
        assert_eq!((Hello::decode(&[]), Hello::decode(&[0; 56])), (None, None));
    }
}
