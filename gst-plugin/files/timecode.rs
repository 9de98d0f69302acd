//! A recording's time-of-day timecode. MOV, MP4 and the H.264 in TS take it from the frames' metas.

use std::ops::Range;

use grainline::Rate;
use gst::glib;
use gst::prelude::*;
use gst_video::{ValidVideoTimeCode, VideoTimeCode, VideoTimeCodeFlags};

use crate::pipeline::edit_output;

/// The key of a timecode component in SMPTE ST 377-1, and the tags of its start and its drop-frame flag.
const MXF_COMPONENT: [u8; 16] = [
    6, 0x0e, 0x2b, 0x34, 2, 0x53, 1, 1, 0x0d, 1, 1, 1, 1, 1, 0x14, 0,
];
const MXF_START: [u8; 2] = [0x15, 1];
const MXF_DROP_FRAME: [u8; 2] = [0x15, 3];

/// `None` at a rate that has no timecode.
pub fn at(rate: Rate, time: &glib::DateTime) -> Option<ValidVideoTimeCode> {
    let flags = match (rate.numerator(), rate.denominator()) {
        (30_000 | 60_000, 1001) => VideoTimeCodeFlags::DROP_FRAME,
        _ => VideoTimeCodeFlags::empty(),
    };
    let rate = gst::Fraction::new(rate.numerator() as i32, rate.denominator() as i32);
    VideoTimeCode::from_date_time(rate, time, flags, 0)
        .ok()?
        .try_into()
        .ok()
}

/// Stores it where the muxer needs more than the meta.
pub fn give_to(muxer: &gst::Element, timecode: &ValidVideoTimeCode) {
    match muxer.factory().map(|factory| factory.name()).as_deref() {
        Some("matroskamux" | "wavenc") => {
            // A space would be stored escaped.
            let comment = format!("timecode:{timecode}");
            let tags = muxer
                .dynamic_cast_ref::<gst::TagSetter>()
                .expect("it takes tags");
            tags.add_tag::<gst::tags::Comment>(&comment.as_str(), gst::TagMergeMode::Replace);
        }
        // It has no way to be told, and always writes zero.
        Some("mxfmux") => {
            let start = timecode.frames_since_daily_jam();
            let drops = timecode.flags().contains(VideoTimeCodeFlags::DROP_FRAME);
            let is_component = |head: &[u8; 16]| *head == MXF_COMPONENT;
            edit_output(muxer, is_component, move |component| {
                set_item(component, MXF_START, &start.to_be_bytes());
                set_item(component, MXF_DROP_FRAME, &[drops.into()]);
            });
        }
        Some("qtmux" | "mp4mux") => {
            // Until an index is whole on the disk, its name is `free`.
            let is_index = |head: &[u8; 16]| {
                head.ends_with(b"mvhd") && matches!(&head[4..8], b"moov" | b"free")
            };
            edit_output(muxer, is_index, |index| {
                point_at_timecode(index);
            });
        }
        _ => {}
    }
}

/// Replaces an item's value in an MXF local set: a key, a length of one byte, and then the items.
fn set_item(set: &mut [u8], tag: [u8; 2], value: &[u8]) {
    let mut at = MXF_COMPONENT.len() + 1;
    while let Some(&[high, low, _, len]) = set.get(at..at + 4) {
        let end = at + 4 + usize::from(len);
        if let Some(old) = set
            .get_mut(at + 4..end)
            .filter(|old| [high, low] == tag && old.len() == value.len())
        {
            old.copy_from_slice(value);
        }
        at = end;
    }
}

/// Where the contents of each atom called `name` lie, among those that fill `within`.
fn atoms<'a>(
    bytes: &'a [u8],
    mut within: Range<usize>,
    name: &'a [u8; 4],
) -> impl Iterator<Item = Range<usize>> + 'a {
    let next = move || {
        let (size, rest) = bytes.get(within.clone())?.split_first_chunk()?;
        let contents = within.start + 8..within.start + (u32::from_be_bytes(*size) as usize).max(8);
        within.start = contents.end;
        Some(rest.starts_with(name).then_some(contents))
    };
    std::iter::from_fn(next).flatten()
}

/// Where a QuickTime index keeps the offset of the first chunk of its first track of a `kind`.
fn first_offset(index: &[u8], kind: &[u8; 4]) -> Option<Range<usize>> {
    let child = |within, name| atoms(index, within, name).next();
    atoms(index, 8..index.len(), b"trak").find_map(|track| {
        let media = child(track, b"mdia")?;
        (index.get(child(media.clone(), b"hdlr")?)?.get(8..12)? == kind).then_some(())?;
        let tables = child(child(media, b"minf")?, b"stbl")?;
        let narrow = child(tables.clone(), b"stco").map(|table| (table, 4));
        let (table, width) = narrow.or_else(|| Some((child(tables, b"co64")?, 8)))?;
        (table.len() >= 8 + width).then(|| table.start + 8..table.start + 8 + width)
    })
}

/// The timecode's four bytes come just before the first frame. With an index at the start of the
/// file, GStreamer 1.22 leaves that index's size out of their offset.
fn point_at_timecode(index: &mut [u8]) -> Option<()> {
    let (video, timecode) = (first_offset(index, b"vide")?, first_offset(index, b"tmcd")?);
    let frame = index
        .get(video)?
        .iter()
        .fold(0, |offset, &byte| offset << 8 | u64::from(byte));
    let offset = frame.checked_sub(4)?.to_be_bytes();
    index
        .get_mut(timecode.clone())?
        .copy_from_slice(&offset[8 - timecode.len()..]);
    Some(())
}
