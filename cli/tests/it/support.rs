//! The test flow, and clips to play into it.

use grainline::{Domain, FlowId};
use grainline_test_support::pattern;
pub use grainline_test_support::{ID, Rig, last_json};

/// The bytes of one frame of `VIDEO`.
pub const FRAME: usize = 256 * 8;

pub fn id() -> FlowId {
    ID.parse().unwrap()
}

pub fn domain(rig: &Rig) -> Domain {
    Domain::open(&rig.domain).unwrap()
}

/// Frames that all differ.
pub fn clip(frames: u64, size: usize) -> Vec<u8> {
    let frames: Vec<_> = (0..frames)
        .map(|index| pattern::bytes(size, 1, index))
        .collect();
    frames.concat()
}

/// Asserts that `output` is `count` consecutive frames of `clip` played in a loop.
#[track_caller]
pub fn assert_consecutive(output: &[u8], clip: &[u8], size: usize, count: usize) {
    assert_eq!(output.len(), count * size);
    let first = clip.chunks(size).position(|frame| *frame == output[..size]);
    let expected = clip
        .chunks(size)
        .cycle()
        .skip(first.expect("the first frame is of the clip"));
    for (number, (found, expected)) in output.chunks(size).zip(expected).enumerate() {
        assert!(
            found == expected,
            "frame {number} is not the one that was due"
        );
    }
}
