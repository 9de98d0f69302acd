//! A peer is input: whatever records it sends, an end refuses or survives them.

use super::{ACTORS, Random, Record, SENDER, Seen, World};

/// A record's fields, each of a size that a field can have and of a value near some limit.
fn fields(random: &mut Random, sizes: &[usize]) -> Vec<u8> {
    let value = |random: &mut Random| match random.below(6) {
        0 => u64::MAX - random.below(3) as u64,
        1 => 1 << random.below(64),
        2 => 1000 + random.below(8) as u64,
        _ => random.below(4) as u64,
    };
    sizes
        .iter()
        .flat_map(|&size| value(random).to_le_bytes().into_iter().take(size))
        .collect()
}

/// A well-framed record for one of the first channels.
fn nonsense(random: &mut Random) -> Vec<u8> {
    // No `Credit`: the simulated network would write to its address, as a real one would not.
    let layouts: [(u8, &[usize]); 12] = [
        (39, &[8, 4]),
        (40, &[8, 8]),
        (41, &[1]),
        (19, &[8, 8]),
        (20, &[]),
        (32, &[1]),
        (33, &[4, 8, 8]),
        (34, &[4, 8, 8, 4]),
        (35, &[8, 2, 4, 8, 8, 2, 2]),
        (36, &[8, 1]),
        (37, &[8, 4, 8, 8]),
        (37, &[8, 4, 8, 8, 2]),
    ];
    let (tag, sizes) = layouts[random.below(layouts.len())];
    let channel = 1 + random.below(2) as u32;
    // The tail is one frame of stereo samples, for records that stop short of their bytes.
    let body = [
        &[tag][..],
        &channel.to_le_bytes(),
        &fields(random, sizes),
        &[8, 0],
        &[0; 8],
    ]
    .concat();
    [&(body.len() as u16).to_le_bytes()[..], &body].concat()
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
            let bytes = nonsense(random);
            let Ok(record) = Record::split_from(&mut &bytes[..]) else {
                continue;
            };
            if let Record::Wrote { ticket, .. } = record {
                let _ = link.receiving.handle_landed(ticket);
            }
            accepted += usize::from(link.receiving.handle_record(&record).is_ok());
            accepted += usize::from(
                link.sending
                    .handle_record(&record, &mut link.from_sender)
                    .is_ok(),
            );
            link.receiving.advance(&mut link.from_receiver, *now);
            link.sending.advance(&mut link.from_sender, *now);
        }
    }
    assert!(accepted > 500);
}
