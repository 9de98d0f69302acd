//! What the console's pictures cost the node that makes them.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use grainline::{Definition, WriterOptions, time};
use grainline_console::preview::{Preview, Request, SERVICE};
use serde_json::json;

use super::media::{RATE, Repeating};
use super::site::Lan;
use crate::harness::usage::CpuMeter;
use crate::harness::{Better, Measurement, Options, Report, Samples, Target};

const FLOWS: usize = 2;
/// As the page asks.
const INTERVAL: Duration = Duration::from_millis(500);

pub fn run(options: &Options, report: &mut Report) -> Result<()> {
    let lan = Lan::new(1);
    let mut site = lan.site(0, None)?;
    let (width, height) = options.pick((1920, 1080), (192, 108));
    let (mut ids, mut sources) = (Vec::new(), Vec::new());
    for _ in 0..FLOWS {
        let definition = Definition::video(width, height, RATE).build()?;
        let writer = (site.domain).grain_writer(&definition, &WriterOptions::new())?;
        // Noise is the hardest picture to compress. Each slot is filled once, and committed at every lap.
        let noise = grainline_test_support::pattern::bytes(writer.layout().grain_size, 0, 0);
        let first = RATE.current_index();
        let mut index = first;
        ids.push(definition.id());
        sources.push(Repeating::start(move || {
            time::sleep_until(RATE.time_of(index));
            let mut loan = writer.open(index)?;
            if index - first < u64::from(writer.layout().slots) {
                loan.write_at(0, &noise)?;
            }
            index += 1;
            Ok(loan.commit()?)
        }));
    }
    site.wait_for(&ids)?;

    let client = site.client();
    // The node's share of a core, while pictures of these sizes are asked for.
    let percent = |sizes: &[bool]| -> Result<f64> {
        let of_size = |&large: &bool| ids.iter().map(move |&id| Request { id, large });
        let requests = json!(Vec::from_iter(sizes.iter().flat_map(of_size)));
        let meter = CpuMeter::of(site.worker.id())?;
        for _ in 0..options.pick(8, 1) {
            let began = Instant::now();
            if !sizes.is_empty() {
                let answer = client.call("host0", SERVICE, requests.clone())?;
                for preview in serde_json::from_value::<Vec<Preview>>(answer)? {
                    ensure!(matches!(preview, Preview::Picture { .. }), "{preview:?}");
                }
            }
            std::thread::sleep(INTERVAL.saturating_sub(began.elapsed()));
        }
        meter.percent()
    };
    let cases = [
        ("on the wall", &[false][..]),
        ("on its own page", &[true]),
        ("on both at once", &[false, true]),
    ];
    let mut costs = cases.map(|_| Samples::new());
    for _ in 0..options.rounds_or(5) {
        let unwatched = percent(&[])?;
        for ((_, sizes), costs) in cases.iter().zip(&mut costs) {
            costs.push((percent(sizes)? - unwatched) / FLOWS as f64);
        }
    }
    for ((place, _), costs) in cases.iter().zip(costs) {
        let name = format!("pictures of a {height}p50 flow {place}");
        report.add(Measurement::new(
            &name,
            "% of a core",
            Better::Lower,
            &costs,
        ));
        let name = format!("{name} (% of a core)");
        report.target(Target::at_most(name, costs.median(), 1.0));
    }
    Ok(())
}
