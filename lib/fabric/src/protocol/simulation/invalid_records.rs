//! A peer is input: whatever records it sends, an end refuses or survives them.

use super::{ACTORS, Random, Record, SENDER, Seen, World};
use crate::Path;
use crate::protocol::record::{Commit, Samples, Seek};

/// A value near some limit.
fn value(random: &mut Random) -> u64 {
    match random.below(6) {
        0 => u64::MAX - random.below(3) as u64,
        1 => 1 << random.below(64),
        2 => 1000 + random.below(8) as u64,
        _ => random.below(4) as u64,
    }
}

/// No `Credit`: the simulated network would write to its address, as a real one would not.
fn nonsense(random: &mut Random) -> Record<'static> {
    let [index, lost, committed_at, one, other] = [0; 5].map(|_| value(random));
    let (small, offset, len) = (value(random) as u32, one as usize, other as usize);
    // At most one frame of stereo samples.
    let bytes = &[0; 8][..[8, 8, 0, 3][random.below(4)]];
    match random.below(12) {
        0 => Record::Begin {
            index,
            serial: small,
        },
        1 => Record::Bytes {
            index,
            offset,
            bytes,
        },
        2 => Record::Congested(one % 2 == 0),
        3 => Record::Progress {
            delivered: one,
            released: other,
        },
        4 => Record::Close,
        5 => Record::Accept(Some(Path::Direct)),
        6 => Record::Seek(Seek {
            seek: small,
            index,
            lost,
        }),
        7 => Record::Wrote {
            ticket: small,
            index,
            offset,
            len,
        },
        8 => Record::Commit(Commit {
            index,
            slices: one as u16,
            flags: small,
            len,
            committed_at,
            header: bytes,
        }),
        9 => Record::Abandon {
            index,
            lost: one % 2 == 0,
        },
        _ => Record::Samples(Samples {
            end: index,
            count: small,
            lost,
            committed_at,
            bytes,
        }),
    }
}

#[test]
fn records_with_any_values_cause_no_panic() {
    let mut accepted = 0;
    for seed in 0..120 {
        let mut world = World::new(seed, Seen::default());
        for step in 0..200 {
            world.act(if step % 40 < SENDER {
                step % 40
            } else {
                SENDER + step % (ACTORS - SENDER)
            });
        }
        let World {
            link, random, now, ..
        } = &mut world;
        for _ in 0..12 {
            let (channel, record) = (1 + random.below(2) as u32, nonsense(random));
            if let Record::Wrote { ticket, .. } = record {
                let _ = link.receiving.handle_landed(ticket);
            }
            accepted += usize::from(link.receiving.handle_record(channel, &record).is_ok());
            accepted += usize::from(
                link.sending
                    .handle_record(channel, &record, &mut link.from_sender)
                    .is_ok(),
            );
            link.receiving.advance(&mut link.from_receiver, *now);
            link.sending.advance(&mut link.from_sender, *now);
        }
    }
    assert!(accepted > 500);
}
