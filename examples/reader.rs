//! Follows the flow of the `writer` example for 25 frames. Start them in either order, and restart
//! the writer if you like.
//!
//!     cargo run --example reader -- DOMAIN

use std::time::Duration;

use anyhow::{Context, Result};
use grainline::{Domain, Error, Event, FlowId};

fn main() -> Result<()> {
    let domain = Domain::open(std::env::args_os().nth(1).context("usage: reader DOMAIN")?)?;
    let mut follower = domain.follow(FlowId::from_name("fade"));
    let (mut picture, mut frames) = (Vec::new(), 0);
    while frames < 25 {
        match follower.next(Duration::from_secs(1))? {
            Some(Event::Attached(flow)) => println!("attached to {} at {}", flow.format, flow.rate),
            Some(Event::Grain(grain)) => {
                picture.resize(grain.len(), 0);
                match grain.copy_to(&mut picture) {
                    Ok(_) => println!("grain {} has level {}", grain.index(), picture[0]),
                    Err(error @ Error::Overwritten { .. }) => println!("{error}"),
                    Err(error) => return Err(error.into()),
                }
                frames += 1;
            }
            Some(Event::Skipped(skip)) => println!("lost {} grains: {}", skip.count, skip.cause),
            Some(_) => {}
            None => println!("waiting for the writer"),
        }
    }
    Ok(())
}
