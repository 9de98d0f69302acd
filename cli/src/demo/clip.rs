//! The demo's video: a few frames of noise, so that no wrong or stale byte can pass for right.

use std::fs::File;
use std::io::{self, Write};

use anyhow::{Result, bail};

/// A prime that divides no ring depth of the demo, so that a slot's previous lap is another frame.
pub(super) const FRAMES: usize = 7;

/// Each frame is this much further along one run of noise.
const SHIFT: usize = 4100;

pub(super) struct Clip {
    noise: Vec<u8>,
    frame_size: usize,
}

impl Clip {
    pub fn new(frame_size: usize) -> Self {
        let mut noise = vec![0; frame_size + FRAMES * SHIFT];
        let mut state = 0x2545_f491_4f6c_dd1d_u64;
        for word in noise.as_chunks_mut().0 {
            state = state
                .wrapping_mul(0x5851_f42d_4c95_7f2d)
                .wrapping_add(1)
                .rotate_left(23);
            // The top two bits of each v210 word are unused.
            *word = (state & 0x3fff_ffff_3fff_ffff).to_le_bytes();
        }
        Self { noise, frame_size }
    }

    fn frame(&self, number: usize) -> &[u8] {
        &self.noise[number * SHIFT..][..self.frame_size]
    }

    pub fn save(&self, mut file: &File) -> io::Result<()> {
        (0..FRAMES).try_for_each(|number| file.write_all(self.frame(number)))
    }

    /// Which frame this is, after comparing all of it.
    pub fn identify(&self, frame: &[u8]) -> Result<usize> {
        match (0..FRAMES).find(|&number| self.frame(number) == frame) {
            Some(number) => Ok(number),
            None => bail!("its bytes match no frame that was sent"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_bit_is_noticed() {
        let clip = Clip::new(10_000);
        let mut frame = clip.frame(3).to_vec();
        assert_eq!(clip.identify(&frame).unwrap(), 3);
        frame[9_999] ^= 1;
        assert!(clip.identify(&frame).is_err());
    }
}
