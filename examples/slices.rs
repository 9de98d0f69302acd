//! Commits a 1080p frame in bands, and reads each band while the next is being written.
//!
//!     cargo run --example slices -- DOMAIN

use std::time::Duration;

use anyhow::{Context, Result};
use grainline::{Definition, Domain, GrainWriter, Rate, WriterOptions};

const BAND: u16 = 135;

fn write(writer: &GrainWriter, index: u64) -> grainline::Result<()> {
    let mut grain = writer.open(index)?;
    for band in 0..8 {
        let lines = band * BAND..(band + 1) * BAND;
        for bytes in writer.layout().byte_ranges(lines.clone()) {
            grain.write_at(bytes.start, &vec![band as u8; bytes.len()])?;
        }
        grain.commit_slices(lines.end)?;
    }
    Ok(())
}

fn main() -> Result<()> {
    let domain = Domain::open(std::env::args_os().nth(1).context("usage: slices DOMAIN")?)?;
    let definition = Definition::video(1920, 1080, Rate::hz(50)).build()?;
    let writer =
        domain.grain_writer(&definition, &WriterOptions::new().commit_batch(BAND.into()))?;
    let reader = domain.grain_reader(definition.id())?;
    let index = definition.rate().current_index();
    let writing = std::thread::spawn(move || write(&writer, index));

    let line_size = reader.layout().slice_sizes[0] as usize;
    let mut line = vec![0; line_size];
    for end in (1..=8).map(|band| band * BAND) {
        let grain = reader.get_slices(index, end, Duration::from_secs(30))?;
        grain.read_at(usize::from(end - 1) * line_size, &mut line)?;
        println!("line {end} is from band {}", line[0]);
    }
    Ok(writing.join().expect("the writer does not panic")?)
}
