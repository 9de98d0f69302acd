//! Pulls from a domain on this host, through a link whose two ends are in this process.

use std::convert::Infallible;
use std::error::Error;
use std::path::Path;
use std::sync::mpsc;
use std::time::Instant;

use grainline::Domain;
use grainline_fabric::{Event, LinkOptions, local_link};
use grainline_session::RETRY;

use super::replicas::Replicas;
use crate::catalog::{SCAN_INTERVAL, Scanner};
use crate::link_report::REPORT_INTERVAL;
use crate::sent_flows::SentFlows;

/// The domain at `source` need not exist yet.
pub(super) fn run(source: &Path, options: &LinkOptions, replicas: &mut Replicas) {
    while !replicas.is_stopping() {
        let Err(cause) = follow(source, options.clone(), replicas);
        replicas.link_is_down(&cause.to_string(), Instant::now() + RETRY);
    }
}

fn follow(
    source: &Path,
    options: LinkOptions,
    replicas: &mut Replicas,
) -> Result<Infallible, Box<dyn Error>> {
    let source = Domain::open(source)?;
    let mut scanner = Scanner::new(source.clone())?;
    let (report, events) = mpsc::channel();
    let (sender, receiver) = local_link(&options.on_event(move |event| drop(report.send(event))))?;
    let mut flows = SentFlows::new(sender, source, Vec::new());
    replicas.link_is_up(&receiver, scanner.catalog());
    let mut observed_at = Instant::now();
    loop {
        replicas.step(Some(&receiver))?;
        let first = events.recv_timeout(SCAN_INTERVAL.min(replicas.due_in()));
        for event in first.into_iter().chain(events.try_iter()) {
            match event {
                Event::Requested { flow } => flows.send(flow, scanner.catalog()),
                Event::Broken { reason } => return Err(reason.into()),
                _ => {}
            }
        }
        if scanner.poll()? {
            replicas.set_catalog(scanner.catalog());
        }
        if observed_at.elapsed() >= REPORT_INTERVAL {
            observed_at = Instant::now();
            flows.observe(scanner.catalog());
        }
    }
}
