//! How soon a flow or a switch arrives, and whether switches and failures ever cost an index.

use std::time::Duration;

use anyhow::Result;
use grainline::time;
use grainline_node::Take;
use grainline_test_support::pattern;

use super::media::{Camera, Fault, Frame, RATE, Viewer};
use super::site::{Lan, PATIENCE, Site};
use crate::harness::{Better, Measurement, Options, Report, Samples, Target};

/// The limit holds for the worst round.
fn add(report: &mut Report, name: &str, unit: &str, samples: &Samples, limit: f64) {
    report.add(Measurement::new(name, unit, Better::Lower, samples));
    let name = format!("{name}, worst of {} ({unit})", samples.values().len());
    report.target(Target::at_most(name, samples.max(), limit));
}

fn frames(nanoseconds: u64) -> f64 {
    nanoseconds as f64 / RATE.period().as_nanos() as f64
}

/// Spreads the rounds over the frame, and over the node's own intervals.
fn pause(round: usize) {
    std::thread::sleep(Duration::from_micros(round as u64 * 7_300 % 41_000));
}

fn take(site: &Site, camera: &Camera) -> Result<()> {
    Ok(site.client().take(Take::new("Out", camera.id)).map(drop)?)
}

/// Routes `camera` to a new destination, and watches that.
fn on_air(site: &Site, camera: &Camera, seed: u64) -> Result<Viewer> {
    let routes = site.client().take(Take::new("Out", camera.id))?;
    let viewer = Viewer::start(&site.domain, routes[0].destination);
    viewer.first_after(seed, || Ok(()))?;
    Ok(viewer)
}

pub fn first_grain(options: &Options, report: &mut Report) -> Result<()> {
    let lan = Lan::new(2);
    let studio = lan.site(0, None)?;
    let (camera, mut times) = (Camera::start(&studio.domain, 0, options)?, Samples::new());
    for round in 0..options.rounds_or(20) {
        let mut gallery = lan.site(1, Some(&studio))?;
        gallery.wait_for(&[camera.id])?;
        pause(round);
        let began = time::now();
        let reader = gallery.domain.grain_reader(camera.id)?;
        let grain = reader.get(reader.head().unwrap_or(RATE.current_index()), PATIENCE)?;
        times.push((time::now() - began) as f64 / 1e6);
        pattern::check(&grain.to_vec()?, 0, grain.index())?;
    }
    add(report, "request to first grain", "ms", &times, 100.0);
    Ok(())
}

pub fn switch(options: &Options, report: &mut Report) -> Result<()> {
    let lan = Lan::new(2);
    let studio = lan.site(0, None)?;
    let far = Camera::start(&studio.domain, 2, options)?;
    let (mut here, mut elsewhere) = (Samples::new(), Samples::new());
    for round in 0..options.rounds_or(20) {
        let mut gallery = lan.site(1, Some(&studio))?;
        let start = |seed| Camera::start(&gallery.domain, seed, options);
        let near = [start(0)?, start(1)?];
        gallery.wait_for(&[near[0].id, near[1].id, far.id])?;
        let viewer = on_air(&gallery, &near[0], 0)?;
        let time_to = |camera, seed| {
            pause(round + seed as usize);
            let began = time::now();
            anyhow::Ok(viewer.first_after(seed, || take(&gallery, camera))?.came - began)
        };
        for seed in [1, 0, 1, 0] {
            here.push(frames(time_to(&near[seed], seed as u64)?));
        }
        elsewhere.push(time_to(&far, 2)? as f64 / 1e6);
    }
    add(
        report,
        "switch to a source that is here",
        "frames",
        &here,
        2.0,
    );
    add(
        report,
        "switch to a source on another host",
        "ms",
        &elsewhere,
        150.0,
    );
    Ok(())
}

pub fn endurance(options: &Options, report: &mut Report) -> Result<()> {
    let lan = Lan::new(2);
    let studio = lan.site(0, None)?;
    let mut gallery = lan.site(1, Some(&studio))?;
    let cameras = [
        Camera::start(&gallery.domain, 0, options)?,
        Camera::start(&gallery.domain, 1, options)?,
        Camera::start(&studio.domain, 2, options)?,
    ];
    gallery.wait_for(&cameras.each_ref().map(|camera| camera.id))?;
    let viewer = on_air(&gallery, &cameras[0], 0)?;
    let (switches, failures) = options.pick((1000, 200), (12, 6));
    let mut seed = 0;
    for round in 0..switches {
        pause(round);
        seed = (seed + 1 + round / 3 % 2) % 3;
        viewer.first_after(seed as u64, || take(&gallery, &cameras[seed]))?;
    }
    let is_cut = |pair: &&[Frame]| pair[0].seed != pair[1].seed;
    let cuts = viewer.seen.lock().frames.windows(2).filter(is_cut).count();

    let mut added = Samples::new();
    let faults = [Fault::Freezes, Fault::FlagsInvalid, Fault::Dies];
    for (round, fault) in faults.into_iter().cycle().take(failures).enumerate() {
        // The main source is here and on the other host in turn. A take forgets its past failures.
        let (main, backup) = [(0, 2), (2, 1)][round % 2];
        gallery.wait_for(&[cameras[main].id, cameras[backup].id])?;
        let mut take = Take::new("Out", cameras[main].id);
        take.backup = Some(cameras[backup].id.to_string());
        viewer.first_after(main as u64, || Ok(gallery.client().take(take).map(drop)?))?;
        // Time for a backup that has just been started again to have a replica.
        std::thread::sleep(Duration::from_millis(500));
        pause(round);
        let mut usual = Samples::new();
        for frame in viewer.seen.lock().frames.iter().rev().take(9) {
            usual.push(frames(frame.came - frame.due));
        }
        let set = |fault| *cameras[main].fault.lock() = fault;
        let first = viewer.first_after(backup as u64, || {
            set(Some(fault));
            Ok(())
        })?;
        added.push(frames(first.came - first.due) - usual.median());
        set(None);
    }
    let seen = viewer.seen.lock();
    let name = format!("in {switches} switches and {failures} failures");
    let wrong = seen.wrong + cuts.abs_diff(switches) as u64;
    let checked = seen.frames.len() as f64;
    report.add(Measurement::single(
        "frames checked",
        "frames",
        Better::Higher,
        checked,
    ));
    report.target(Target::at_most(
        format!("indices lost {name}"),
        seen.lost as f64,
        0.0,
    ));
    report.target(Target::at_most(
        format!("indices wrong {name}"),
        wrong as f64,
        0.0,
    ));
    add(report, "delay added at a failure", "frames", &added, 2.0);
    Ok(())
}
