//! The invariants of both layouts, for property tests and fuzzers.

use grainline_property::Target;

use crate::ancillary::st2038::{from_grain, to_grain};
use crate::ancillary::{GRAIN_SIZE, GrainBuilder, Packets};

/// Each input is taken as an ST 2038 buffer and as a grain.
pub const ANCILLARY: Target = Target {
    seeds,
    check: |input| as_buffer(input) | as_grain(input),
};

fn seeds() -> Vec<Vec<u8>> {
    let both_layouts = |lengths: &[usize]| {
        let (mut grain, mut buffer) = (Vec::new(), Vec::new());
        let mut builder = GrainBuilder::new(&mut grain);
        for &len in lengths {
            builder.push_data(9, [0x61, 1], &vec![0x96; len]).unwrap();
        }
        drop(builder);
        from_grain(&grain, &mut buffer).unwrap();
        grain.truncate(Packets::of(&grain).unwrap().length() + 16);
        [grain, buffer]
    };
    [&[2][..], &[0, 1, 2, 3, 8], &[255; 12], &[0; 255]]
        .map(both_layouts)
        .concat()
}

/// Whatever the buffer, the grain is sound; a sound buffer comes back as it was, less its stuffing.
fn as_buffer(buffer: &[u8]) -> bool {
    let (mut grain, mut back) = (Vec::new(), Vec::new());
    let accepted = to_grain(buffer, &mut grain).is_ok();
    assert_eq!(grain.len(), GRAIN_SIZE);
    assert_eq!(from_grain(&grain, &mut back), Ok(()));
    assert!(back.len() <= buffer.len());
    if accepted {
        let stuffing = buffer.strip_prefix(&back[..]).unwrap();
        assert!(stuffing.iter().all(|&byte| byte == 0xff));
    }
    accepted
}

/// Bytes past the Length change nothing, and the packets of a sound grain survive the trip.
fn as_grain(grain: &[u8]) -> bool {
    let grain = &grain[..grain.len().min(GRAIN_SIZE)];
    let list = |grain: &[u8]| -> Vec<_> {
        let packets = Packets::of(grain).unwrap().flatten();
        packets
            .map(|(packet, _)| {
                (
                    packet.line(),
                    packet.kind(),
                    packet.user_data().collect::<Vec<_>>(),
                )
            })
            .collect()
    };
    let (mut buffer, mut back) = (Vec::new(), Vec::new());
    let accepted = from_grain(grain, &mut buffer).is_ok();
    assert_eq!(to_grain(&buffer, &mut back), Ok(()));
    if let Ok(packets) = Packets::of(grain) {
        assert_eq!(list(grain), list(&grain[..6 + packets.length()]));
    }
    assert!(!accepted || list(&back) == list(grain));
    accepted
}

#[test]
fn ancillary_packets_keep_their_invariants() {
    ANCILLARY.test(500);
}
