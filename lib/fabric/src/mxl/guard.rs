//! The messages that two Grainline ends add to MXL's wire.
//!
//! The initiator writes a grain's slices with no immediate data, checks that its source still holds
//! the grain, and then writes a [`Commit`] into the target's mailbox. Only a commit makes slices
//! readable. Small grains and samples are copied, checked, and sent behind the commit in one write.
//! The target answers with a [`Credit`] once its program has dealt with a commit, and the initiator
//! starts no grain in a slot whose last commit is unanswered.
//! `docs/internals/formats.md` has the layouts.

/// The bytes of a commit, before any media that it carries.
pub(super) const COMMIT: usize = 320;
/// Grains up to this size travel inside commits. Copying them costs less than a second write.
pub(super) const SMALL_GRAIN: usize = 16 << 10;
/// No guarded target has this many slots or entries, so a slot number with this bit marks a commit.
pub(super) const COMMIT_MARK: u32 = 0x8000;

/// The index in a guarded header. It fails the check of whoever holds the slot's grain, even when
/// the same grain is sent again. The commit brings the true index.
pub(super) const UNCOMMITTED: u64 = u64::MAX;

const MAGIC: [u8; 4] = *b"GLn\x01";
const NAME_AT: usize = 64;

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
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Commit {
    pub reply: Reply,
    /// Counts the session's commits from 0.
    pub sequence: u64,
    pub index: u64,
    pub flags: u32,
    pub slot: u16,
    pub start: u16,
    pub end: u16,
    /// Whether the media follows the commit.
    pub is_inline: bool,
    /// The blocks of an inline header that hold only zeros, and do not follow.
    pub omitted: u16,
}

/// Where credits go. Each commit repeats it, so no handshake is needed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Reply {
    /// Random, and new with each connection.
    pub session: u64,
    pub address: u64,
    pub key: u64,
    /// Tells the initiator which of its targets a credit is from.
    pub token: u16,
}

impl Commit {
    /// `name` is the initiator's address on a datagram provider, of at most 256 bytes.
    pub fn encode(&self, name: &[u8]) -> [u8; COMMIT] {
        let Self { reply, .. } = self;
        let fields: [&[u8]; 14] = [
            &MAGIC,
            &self.flags.to_le_bytes(),
            &reply.session.to_le_bytes(),
            &reply.address.to_le_bytes(),
            &reply.key.to_le_bytes(),
            &self.sequence.to_le_bytes(),
            &self.index.to_le_bytes(),
            &reply.token.to_le_bytes(),
            &self.slot.to_le_bytes(),
            &self.start.to_le_bytes(),
            &self.end.to_le_bytes(),
            &(name.len() as u16).to_le_bytes(),
            &u16::from(self.is_inline).to_le_bytes(),
            &self.omitted.to_le_bytes(),
        ];
        let mut bytes = [0; COMMIT];
        let mut at = 0;
        for field in fields {
            bytes[at..at + field.len()].copy_from_slice(field);
            at += field.len();
        }
        bytes[NAME_AT..][..name.len()].copy_from_slice(name);
        bytes
    }

    pub fn decode(bytes: &[u8; COMMIT]) -> Option<(Self, &[u8])> {
        fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
            rest.split_off(..N)?.try_into().ok()
        }
        let rest = &mut bytes.strip_prefix(&MAGIC)?;
        let flags = u32::from_le_bytes(take(rest)?);
        let mut long = || take(rest).map(u64::from_le_bytes);
        let (session, address, key, sequence, index) =
            (long()?, long()?, long()?, long()?, long()?);
        let mut short = || take(rest).map(u16::from_le_bytes);
        let (token, slot, start, end, name_len) =
            (short()?, short()?, short()?, short()?, short()?);
        let (is_inline, omitted) = (short()? != 0, short()?);
        let reply = Reply {
            session,
            address,
            key,
            token,
        };
        let commit = Self {
            reply,
            sequence,
            index,
            flags,
            slot,
            start,
            end,
            is_inline,
            omitted,
        };
        Some((commit, bytes[NAME_AT..].get(..name_len.into())?))
    }
}

/// Says how many of a session's commits the target's program has dealt with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Credit {
    pub token: u16,
    /// The count's low bits, which are enough because no mailbox has that many entries.
    pub count: u16,
}

impl Credit {
    pub fn encode(self) -> u32 {
        u32::from(self.token) << 16 | u32::from(self.count)
    }

    pub fn decode(data: u32) -> Self {
        Self {
            token: (data >> 16) as u16,
            count: data as u16,
        }
    }

    /// The whole count, given the last one and how many commits were sent. Older credits change nothing.
    pub fn widen(self, last: u64, sent: u64) -> u64 {
        let count = last + u64::from(self.count.wrapping_sub(last as u16));
        if count <= sent { count } else { last }
    }
}

/// The private data of a guarded connection. Stock targets have room for only eight bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Hello {
    /// The low bits of the target's id, so that a restarted target turns the old keys away.
    pub target: u32,
    /// The low bits of the session, which group its lanes.
    pub session: u16,
    pub lane: u8,
}

impl Hello {
    const VERSION: u8 = 1;

    pub fn encode(self) -> [u8; 8] {
        let ([a, b, c, d], [e, f]) = (self.target.to_le_bytes(), self.session.to_le_bytes());
        [Self::VERSION, self.lane, e, f, a, b, c, d]
    }

    /// `None` for a stock initiator, which sends nothing; `verbs` pads that with zeros.
    pub fn decode(data: &[u8]) -> Option<Self> {
        let &[Self::VERSION, lane, e, f, a, b, c, d, ..] = data else {
            return None;
        };
        Some(Self {
            target: u32::from_le_bytes([a, b, c, d]),
            session: u16::from_le_bytes([e, f]),
            lane,
        })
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
            token: 7,
        };
        let commit = Commit {
            reply,
            flags: 1,
            sequence: 5,
            index: 6,
            slot: 8,
            start: 9,
            end: 10,
            is_inline: true,
            omitted: 11,
        };
        let mut bytes = commit.encode(b"peer");
        assert_eq!(&bytes[..4], b"GLn\x01");
        assert_eq!(
            [4, 8, 16, 24, 32, 40, 48, 50, 52, 54, 60].map(|at| bytes[at]),
            [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]
        );
        assert_eq!((bytes[56], bytes[58], &bytes[64..68]), (4, 1, &b"peer"[..]));
        assert_eq!(Commit::decode(&bytes), Some((commit, &b"peer"[..])));
        bytes[57] = 1;
        assert_eq!(Commit::decode(&bytes), None);
        assert_eq!(Commit::decode(&[0; COMMIT]), None);
    }

    #[test]
    fn credits_cross_the_wrap_and_never_go_back_or_run_ahead() {
        let widen = |count: u64| {
            Credit::decode(
                Credit {
                    token: 9,
                    count: count as u16,
                }
                .encode(),
            )
            .widen(65_530, 65_540)
        };
        assert_eq!(
            [65_529, 65_530, 65_538, 65_541].map(widen),
            [65_530, 65_530, 65_538, 65_530]
        );
    }

    #[test]
    fn a_stock_initiator_sends_no_hello() {
        let hello = Hello {
            target: 0x0102_0304,
            session: 5,
            lane: 3,
        };
        assert_eq!(
            Hello::decode(&[&hello.encode()[..], &[0; 48]].concat()),
            Some(hello)
        );
        assert_eq!((Hello::decode(&[]), Hello::decode(&[0; 56])), (None, None));
    }
}
