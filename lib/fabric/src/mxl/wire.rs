//! MXL's wire: what it can carry, which bytes a transfer writes, and the data that announces it.

use std::ops::Range;

use grainline::{FlowInfo, GrainLayout, Layout};

use super::error::{Error, Result};

/// The bytes of a grain file before its payload.
pub(super) const HEADER: usize = 8192;
/// The fields that start a grain's header, and where two of them are.
pub(super) const FIXED_HEADER: usize = 28;
pub(super) const INDEX_AT: usize = 8;
pub(super) const FLAGS_AT: usize = 16;
pub(super) const FLAG_INVALID: u32 = 1;
/// Programs keep things at both ends of the header's padding, so a target's canary sits in the middle.
pub(super) const CANARY_AT: usize = 6144;
/// The head index and the count that start an entry of samples.
pub(super) const SAMPLES_HEADER: usize = 16;
/// The immediate data has 16 bits for a slot.
pub(super) const MAX_SLOTS: usize = 1 << 16;

/// Refuses a flow that the wire cannot carry.
pub(super) fn check(flow: &FlowInfo) -> Result<()> {
    let reason = match flow.layout {
        Layout::Grains(layout) if layout.slots as usize > MAX_SLOTS => {
            "MXL's wire takes at most 65,536 slots"
        }
        Layout::Grains(layout) if HEADER + layout.grain_size > u32::MAX as usize => {
            "MXL's wire takes grains below 4 GiB"
        }
        Layout::Samples(_) if flow.device_index.is_some() => {
            "audio cannot be sent as a device flow; create it on the host"
        }
        _ => return Ok(()),
    };
    Err(Error::Unsupported(format!("flow {}: {reason}", flow.id)))
}

/// The ranges of a grain file that are still to be written, in order.
#[derive(Clone, Debug, Default)]
pub(super) struct Spans([Range<usize>; 5]);

impl Spans {
    /// The header goes with slice 0, and ranges that touch are one.
    pub fn of(layout: &GrainLayout, slices: Range<u16>) -> Self {
        let mut spans = Self::default();
        if slices.start == 0 {
            spans.0[0] = 0..HEADER;
        }
        let mut last = 0;
        for plane in layout.byte_ranges(slices).filter(|plane| !plane.is_empty()) {
            let span = HEADER + plane.start..HEADER + plane.end;
            if spans.0[last].end == span.start {
                spans.0[last].end = span.end;
            } else {
                last += 1;
                spans.0[last] = span;
            }
        }
        spans
    }

    /// One range of a buffer that is no grain file.
    pub fn single(len: usize) -> Self {
        let mut spans = Self::default();
        spans.0[0] = 0..len;
        spans
    }

    pub fn iter(&self) -> impl Iterator<Item = Range<usize>> {
        self.0.iter().filter(|span| !span.is_empty()).cloned()
    }

    pub fn len(&self) -> usize {
        self.iter().map(|span| span.len()).sum()
    }

    /// The next write: at most `limit` bytes, and with `lone_header` never both header and payload.
    pub fn next(&self, limit: usize, lone_header: bool) -> Option<Range<usize>> {
        let span = self.iter().next()?;
        let end = span.end.min(span.start.saturating_add(limit));
        let is_header = lone_header && span.start < HEADER;
        Some(span.start..if is_header { end.min(HEADER) } else { end })
    }

    /// Strikes off what [`next`](Self::next) gave.
    pub fn advance(&mut self, written: &Range<usize>) {
        if let Some(span) = self.0.iter_mut().find(|span| span.start < span.end) {
            span.start = written.end;
        }
    }
}

/// The start of a header with no valid slices, which makes a slot unreadable as it lands.
pub(super) fn retiring_header(layout: &GrainLayout, index: u64, flags: u32) -> [u8; FIXED_HEADER] {
    let mut header = [0; FIXED_HEADER];
    header[..4].copy_from_slice(&1u32.to_ne_bytes());
    header[4..INDEX_AT].copy_from_slice(&4096u32.to_ne_bytes());
    header[INDEX_AT..FLAGS_AT].copy_from_slice(&index.to_ne_bytes());
    header[FLAGS_AT..20].copy_from_slice(&flags.to_ne_bytes());
    header[20..24].copy_from_slice(&(layout.grain_size as u32).to_ne_bytes());
    header[24..26].copy_from_slice(&layout.total_slices.to_ne_bytes());
    header
}

/// The immediate data of a grain.
pub(super) fn announce(slot: u32, end: u16) -> u32 {
    slot | u32::from(end) << 16
}

/// The slot and the exclusive end slice in a grain's immediate data.
pub(super) fn announced(data: u32) -> (u32, u16) {
    (data & 0xffff, (data >> 16) as u16)
}

#[cfg(test)]
mod tests {
    use grainline::{Definition, Domain, PixelFormat, Rate, WriterOptions};

    use super::*;

    /// Four lines of 384 bytes, and for v210a four more of 136.
    fn layout(format: PixelFormat) -> GrainLayout {
        let directory = tempfile::tempdir().unwrap();
        let definition = Definition::video(100, 4, Rate::hz(25))
            .pixel_format(format)
            .build()
            .unwrap();
        let writer = Domain::open(directory.path())
            .unwrap()
            .grain_writer(&definition, &WriterOptions::new())
            .unwrap();
        writer.layout().to_owned()
    }

    fn writes(
        layout: &GrainLayout,
        slices: Range<u16>,
        limit: usize,
        lone_header: bool,
    ) -> Vec<(usize, usize)> {
        let mut spans = Spans::of(layout, slices);
        std::iter::from_fn(|| {
            let write = spans.next(limit, lone_header)?;
            spans.advance(&write);
            Some((write.start, write.len()))
        })
        .collect()
    }

    #[test]
    fn writes_are_those_of_mxl() {
        let (v210, v210a) = (layout(PixelFormat::V210), layout(PixelFormat::V210a));
        let plain = |layout, slices| writes(layout, slices, usize::MAX, false);
        assert_eq!(plain(&v210, 0..4), [(0, 8192 + 1536)]);
        assert_eq!(plain(&v210a, 0..4), [(0, 8192 + 2080)]);
        assert_eq!(plain(&v210, 0..3), [(0, 8192 + 3 * 384)]);
        assert_eq!(
            plain(&v210a, 0..3),
            [(0, 8192 + 3 * 384), (8192 + 1536, 3 * 136)]
        );
        assert_eq!(plain(&v210, 1..4), [(8192 + 384, 3 * 384)]);
        assert_eq!(
            plain(&v210a, 1..3),
            [(8192 + 384, 2 * 384), (8192 + 1536 + 136, 2 * 136)]
        );
        assert_eq!(plain(&v210a, 0..0), [(0, 8192)]);
        assert_eq!(plain(&v210a, 2..2), []);
    }

    #[test]
    fn writes_are_cut_at_the_limit_and_after_a_lone_header() {
        let layout = layout(PixelFormat::V210);
        assert_eq!(
            writes(&layout, 0..4, 4500, false),
            [(0, 4500), (4500, 4500), (9000, 728)]
        );
        assert_eq!(
            writes(&layout, 0..4, 4500, true),
            [(0, 4500), (4500, 3692), (8192, 1536)]
        );
    }

    #[test]
    fn immediate_data_has_the_slot_below_the_end_slice() {
        assert_eq!(announce(3, 1080), 0x0438_0003);
        assert_eq!(announced(0x0438_0003), (3, 1080));
    }
}
