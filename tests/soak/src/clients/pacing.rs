//! When writers write, and where they and readers dwell so that faults strike in mid-work.

use std::ops::Range;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use grainline::time;

use super::stop;
use crate::media::{BANDS, Flow, HEIGHT, LINE_BYTES};
use crate::message::{HOLD, Message};

/// A writer that is later than this jumps to the present, as a live source does.
const MOST_LATENESS_NS: u64 = 300_000_000;

static IS_TO_HOLD: AtomicBool = AtomicBool::new(false);

/// Lets the supervisor hold the commits back.
pub fn obey_input() {
    std::thread::spawn(|| {
        for line in std::io::stdin().lines().map_while(Result::ok) {
            IS_TO_HOLD.store(line == HOLD, Relaxed);
        }
    });
}

/// Gives the indices of each commit once their time has passed, until the actor is to stop.
pub fn commits(flow: Flow) -> impl Iterator<Item = Range<u64>> {
    let rate = flow.rate();
    let mut next = 0;
    std::iter::from_fn(move || {
        if IS_TO_HOLD.load(Relaxed) {
            Message::Holding.send();
            while IS_TO_HOLD.load(Relaxed) && !stop::requested() {
                std::thread::sleep(stop::GLANCE / 10);
            }
        }
        if time::now().saturating_sub(rate.time_of(next)) > MOST_LATENESS_NS {
            next = rate.current_index() + 1;
        }
        let indices = next..next + flow.step();
        time::sleep_until(rate.time_of(indices.end - 1));
        next = indices.end;
        (!stop::requested()).then_some(indices)
    })
}

/// The count of lines after each band of a picture, and the band's bytes.
pub fn bands() -> impl Iterator<Item = (u16, Range<usize>)> {
    let end_of = |band: u16| HEIGHT / BANDS * band;
    let offset_of = move |band| usize::from(end_of(band)) * LINE_BYTES;
    (0..BANDS).map(move |band| (end_of(band + 1), offset_of(band)..offset_of(band + 1)))
}

/// Stays a while with a loan or a view in hand. It does not hold up one who is catching up.
pub fn dwell(flow: Flow, index: u64) {
    if time::now().saturating_sub(flow.rate().time_of(index)) < 150_000_000 {
        std::thread::sleep(Duration::from_millis(15));
    }
}
