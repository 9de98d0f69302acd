//! Stand-ins for what came late.

/// What stands in for a block, or a whole result, that did not come in time.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Missing {
    /// These bytes, repeated: zeros for silence, or a pattern for black.
    Fill(Vec<u8>),
    /// What the output already holds, which is the last that came if the caller reuses it.
    Last,
}

impl Missing {
    pub(crate) fn cover(&self, output: &mut [u8]) {
        let Self::Fill(pattern) = self else { return };
        let mut done = pattern.len().min(output.len());
        output[..done].copy_from_slice(&pattern[..done]);
        while 0 < done && done < output.len() {
            let more = done.min(output.len() - done);
            output.copy_within(..more, done);
            done += more;
        }
    }

    pub(crate) fn put(&self, output: &mut [u8], block: Option<&[u8]>) {
        match block {
            Some(block) => output.copy_from_slice(block),
            None => self.cover(output),
        }
    }
}
