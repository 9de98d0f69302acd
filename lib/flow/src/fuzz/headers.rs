//! A flow's headers and trailers, replaced on disk and then met by real readers and writers.
//!
//! An input starts with eight bytes: the media, whether the flow keeps its writer, a file to
//! resize, and by how much. The rest replaces the flow's [`fields`], as far as it goes.

use std::fs::{File, OpenOptions};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use grainline_property::{Target, assert_printable};
use grainline_test_support::{TempDomain, pattern};

use super::ID;
use crate::shm::header::STOCK_LEN;
use crate::shm::slot::{PAYLOAD_OFFSET, file_len, trailer_offset};
use crate::{
    Definition, Domain, Error, Event, GrainReader, Layout, PixelFormat, Rate, Reader, Result,
    SampleReader, Start, Writer, WriterOptions,
};

/// Flow and grain headers.
pub const HEADERS: Target = Target { seeds, check };

const KINDS: u8 = 4;
const SLOTS: u32 = 3;
/// Samples in a commit.
const BATCH: u64 = 100;

struct Flow {
    definition: Definition,
    layout: Layout,
    writer: Option<Writer>,
    domain: Domain,
    _directory: TempDomain,
}

fn options() -> WriterOptions {
    let history = Duration::from_millis(10);
    (WriterOptions::new().slots(SLOTS).history(history)).keep_on_release(true)
}

impl Flow {
    fn new(kind: u8) -> Self {
        let rate = Rate::hz(25);
        let builder = match kind % KINDS {
            0 => Definition::video(48, 2, rate).pixel_format(PixelFormat::V210a),
            1 => Definition::ancillary(rate),
            2 => Definition::opaque(100, rate),
            _ => Definition::audio(2, Rate::hz(48_000)),
        };
        let (definition, directory) = (builder.id(ID).build().unwrap(), TempDomain::new());
        let domain = Domain::open(&directory).unwrap();
        let writer = domain.writer(&definition, &options()).unwrap();
        for index in [1000, 1001, 1003] {
            write(&writer, index).unwrap();
        }
        Self {
            definition,
            layout: writer.info().layout,
            writer: Some(writer),
            domain,
            _directory: directory,
        }
    }

    fn file(&self, name: &str) -> File {
        let path = self.domain.flow_path(ID).join(name);
        OpenOptions::new()
            .read(true)
            .write(true)
            .open(path)
            .unwrap()
    }
}

/// Each file, with its bytes that have a meaning.
fn fields(layout: &Layout) -> Vec<(String, Vec<Range<usize>>)> {
    let header = vec![0..64, 136..160, 200..224, STOCK_LEN - 8..STOCK_LEN];
    // Up to the second gap.
    let extension = 2112..2288;
    let mut files = vec![("data".into(), [header, vec![extension]].concat())];
    match layout {
        Layout::Samples(_) => files.push(("channels".into(), Vec::new())),
        Layout::Grains(ring) => files.extend((0..ring.slots).map(|slot| {
            let trailer = trailer_offset(ring)..file_len(ring) - 24;
            let ranges = vec![0..32, PAYLOAD_OFFSET - 32..PAYLOAD_OFFSET, trailer];
            (format!("grains/data.{slot}"), ranges)
        })),
    }
    files
}

fn seeds() -> Vec<Vec<u8>> {
    let seed = |number: u8| {
        let flow = Flow::new(number);
        // The times of the last write and read would make every run's seeds different.
        flow.file("data").write_all_at(&[0; 16], 208).unwrap();
        let mut input = vec![number % KINDS, number / KINDS, 0, 0, 0, 0, 0, 0];
        for (name, ranges) in fields(&flow.layout) {
            let bytes = std::fs::read(flow.domain.flow_path(ID).join(name)).unwrap();
            input.extend(ranges.into_iter().flat_map(|range| &bytes[range]));
        }
        input
    };
    (0..2 * KINDS).map(seed).collect()
}

fn check(input: &[u8]) -> bool {
    let Some((&[kind, live, resized, _, low, high, ..], mut image)) =
        input.split_first_chunk::<8>()
    else {
        return false;
    };
    let mut flow = Flow::new(kind);
    flow.writer.take_if(|_| live % 2 == 0);
    let files = fields(&flow.layout);
    for (number, (name, ranges)) in files.iter().enumerate() {
        let file = flow.file(name);
        for range in ranges {
            let bytes = image.split_off(..range.len().min(image.len())).unwrap();
            file.write_all_at(bytes, range.start as u64).unwrap();
        }
        // Cutting a file that is mapped raises SIGBUS, whatever a library does.
        if number == usize::from(resized) % files.len() && flow.writer.is_none() {
            let change = i16::from_le_bytes([low, high]).into();
            let len = file.metadata().unwrap().len();
            file.set_len(len.saturating_add_signed(change)).unwrap();
        }
    }

    drop(flow.domain.status(ID).inspect_err(assert_refusal));
    let reader = flow.domain.reader(ID).inspect_err(assert_refusal);
    match &reader {
        Ok(reader) if reader.info().device_index.is_some() => {}
        Ok(Reader::Grains(reader)) => read_grains(&flow, reader),
        Ok(Reader::Samples(reader)) => read_samples(reader),
        Err(_) => {}
    }
    follow(&flow.domain);
    let head = reader.as_ref().ok().and_then(Reader::head).unwrap_or(0);
    carry_on(&flow, head);
    reader.is_ok()
}

fn assert_refusal(error: &Error) {
    use Error::{Damaged, Gone, NotFound};
    let expected = matches!(error, Damaged { .. } | Gone { .. } | NotFound { .. });
    assert!(expected, "{error:?}");
    assert_printable(error);
}

/// A grain has the index asked for, and its bytes come from the payload in its own slot's file.
fn read_grains(flow: &Flow, reader: &GrainReader) {
    let (head, layout) = (reader.head().unwrap_or(0), reader.layout());
    assert!(reader.oldest().is_none_or(|oldest| oldest <= head));
    for index in head.saturating_sub(SLOTS.into())..=head.saturating_add(1) {
        let Ok(grain) = reader.try_get_slices(index, 0) else {
            continue;
        };
        assert!(grain.index() == index && index <= head);
        assert!(grain.len() <= layout.grain_size && grain.valid_slices() <= layout.total_slices);
        let Ok(bytes) = grain.to_vec() else { continue };
        let mut stored = vec![0; bytes.len()];
        let file = flow.file(&format!("grains/data.{}", layout.slot_of(index)));
        file.read_exact_at(&mut stored, PAYLOAD_OFFSET as u64)
            .unwrap();
        assert!(!grain.is_invalid() && (!grain.is_complete() || bytes == stored));
    }
}

/// A window lies within half a ring of the head.
fn read_samples(reader: &SampleReader) {
    let (head, layout) = (reader.head().unwrap_or(0), reader.layout());
    assert!(reader.oldest().is_none_or(|oldest| oldest <= head));
    for count in [0, 1, layout.max_window(), layout.max_window() + 1] {
        if let Ok(window) = reader.try_get(head, count) {
            assert!(window.len() == count && count <= layout.max_window());
            let mut bytes = vec![0; count * (layout.channels * layout.sample_size) as usize];
            let copied = window.copy_planar_bytes(&mut bytes);
            assert!(matches!(copied, Ok(()) | Err(Error::Overwritten { .. })));
        }
    }
}

/// A follower reports each index once, in order.
fn follow(domain: &Domain) {
    let (mut follower, mut next) = (domain.follow(ID).start(Start::Oldest), None);
    for _ in 0..8 {
        let reported = match follower.next(Duration::ZERO).inspect_err(assert_refusal) {
            Ok(Some(Event::Grain(grain))) => grain.index()..grain.index() + 1,
            Ok(Some(Event::Samples(window))) => window.start()..window.end(),
            Ok(Some(Event::Skipped(skip))) => skip.first..skip.first + skip.count,
            Ok(Some(_)) => {
                next = None;
                continue;
            }
            Ok(None) | Err(_) => return,
        };
        assert!(!reported.is_empty() && next.is_none_or(|next| next == reported.start));
        next = Some(reported.end);
    }
}

/// A writer that was there does not crash. Without one, a new writer mends the flow, and what it
/// commits after the damaged head, or at a time of its own, reads back exactly.
fn carry_on(flow: &Flow, head: u64) {
    let after_head = |step: u64| head.saturating_add(step).max(BATCH);
    let indices = [after_head(1), after_head(BATCH), 1003, 5000];
    if let Some(writer) = &flow.writer {
        for index in indices {
            drop(write(writer, index).inspect_err(assert_printable));
        }
        return;
    }
    let writer = flow.domain.writer(&flow.definition, &options()).unwrap();
    let reader = flow.domain.reader(ID).unwrap();
    for index in indices {
        let written = write(&writer, index).unwrap();
        let read = match &reader {
            Reader::Grains(reader) => reader.try_get(index).unwrap().to_vec().unwrap(),
            Reader::Samples(reader) => {
                let mut bytes = vec![0; written.len()];
                let window = reader.try_get(index, written.len() / 8).unwrap();
                window.copy_planar_bytes(&mut bytes).unwrap();
                bytes
            }
        };
        assert!(read == written, "{index} does not read back");
    }
}

/// Commits grain `index`, or the samples before it, and gives the bytes.
fn write(writer: &Writer, index: u64) -> Result<Vec<u8>> {
    match writer {
        Writer::Grains(writer) => {
            let bytes = pattern::bytes(writer.layout().grain_size, 1, index);
            writer.write(index, &bytes).map(|()| bytes)
        }
        Writer::Samples(writer) => {
            let count = writer.layout().max_window().min(BATCH as usize);
            let bytes = pattern::bytes(count * 8, 1, index);
            let mut loan = writer.open(index, count)?;
            loan.write_planar_bytes(&bytes)?;
            loan.commit().map(|()| bytes)
        }
    }
}

#[test]
fn damaged_headers_keep_their_invariants() {
    HEADERS.test(1000);
}
