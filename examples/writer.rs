//! Writes a grey picture that fades to white, at 25 frames a second, until it is stopped.
//!
//!     cargo run --example writer -- DOMAIN

use anyhow::{Context, Result};
use grainline::{Definition, Domain, FlowId, PixelFormat, Rate, WriterOptions, time};

fn main() -> Result<()> {
    let domain = Domain::open(std::env::args_os().nth(1).context("usage: writer DOMAIN")?)?;
    let definition = Definition::video(640, 360, Rate::hz(25))
        .pixel_format(PixelFormat::Rgba)
        .id(FlowId::from_name("fade"))
        .label("Fade")
        .build()?;
    // As the flow's only writer, it may borrow each slot as a plain slice.
    let writer = domain.grain_writer(&definition, &WriterOptions::new().exclusive(true))?;
    println!("writing {}", writer.id());

    let rate = definition.rate();
    for index in rate.current_index().. {
        let mut grain = writer.open(index)?;
        grain.payload_mut()?.fill(index as u8);
        time::sleep_until(rate.time_of(index));
        grain.commit()?;
    }
    Ok(())
}
