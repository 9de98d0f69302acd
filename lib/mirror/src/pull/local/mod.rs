//! Pulling from a domain on this host: one copy from ring to ring, without libfabric.

mod copier;
mod counts;
mod grains;
mod samples;

use std::path::Path;
use std::sync::Arc;

use grainline::Domain;

use super::dial::RETRY;
use super::upstream::{Carrier, Upstream};
use crate::catalog::Scanner;
use copier::Copier;

/// Keeps `upstream` informed of the domain at `source`, which need not exist yet, until it stops.
pub(super) fn follow(source: &Path, replicas: &Domain, lanes: usize, upstream: &Arc<Upstream>) {
    while !upstream.is_stopping() {
        if let Err(cause) = follow_once(source, replicas, lanes, upstream) {
            upstream.update(|view| (view.carrier, view.fault) = (None, Some(cause.to_string())));
            std::thread::sleep(RETRY);
        }
    }
}

fn follow_once(
    source: &Path,
    replicas: &Domain,
    lanes: usize,
    upstream: &Arc<Upstream>,
) -> grainline::Result<()> {
    let source = Domain::open(source)?;
    let mut scanner = Scanner::new(source.clone())?;
    let copier: Arc<dyn Carrier> = Arc::new(Copier::new(source, replicas.clone(), lanes));
    upstream.update(|view| {
        view.catalog = scanner.catalog().clone();
        (view.carrier, view.fault) = (Some(copier), None);
    });
    while !upstream.is_stopping() {
        if scanner.poll()? {
            upstream.update(|view| view.catalog = scanner.catalog().clone());
        }
    }
    Ok(())
}
