//! Turns timings into results, targets and a table in the manner of nccl-tests.

use std::fmt::Write;

use grainline_bench::{Better, Measurement, Report, Samples, Target};
use grainline_collective::Operation;

use crate::args::{Args, Form, Size};
use crate::peers::{GLOO, TORCH_IPC};
use crate::steps::Timing;

const MIB: usize = 1 << 20;

/// One library on one case, over all rounds.
pub(crate) struct Row {
    pub library: &'static str,
    pub size: Size,
    /// `None` for a peer.
    pub form: Option<Form>,
    pub rounds: Vec<Timing>,
}

impl Row {
    fn medians(&self) -> Samples {
        self.rounds
            .iter()
            .map(|round| Samples::from(round.steps_us.clone()).median())
            .collect()
    }

    /// The share of a buffer that each rank must move, by nccl-tests' convention.
    fn bus_factor(&self, ranks: usize) -> f64 {
        let others = (ranks - 1) as f64 / ranks as f64;
        match self.size.operation {
            Operation::AllReduce => 2.0 * others,
            operation if operation.has_block_for_each_rank() => others,
            _ => 1.0,
        }
    }
}

/// Adds the rows to the report, which prints them as a table.
pub(crate) fn record(args: &Args, ranks: usize, rows: &[Row], report: &mut Report) {
    let mut table = format!(
        "# {:13} {:>10} {:>9} {:5} {:12} {:13} {:>10} {:>10} {:>10} {:>11} {:>11}\n",
        "op",
        "bytes",
        "count",
        "type",
        "buffers",
        "algorithm",
        "p50 us",
        "p99 us",
        "cpu us",
        "algbw GB/s",
        "busbw GB/s"
    );
    for row in rows {
        let Size {
            operation,
            count,
            bytes,
            ..
        } = row.size;
        let steps: Samples = row
            .rounds
            .iter()
            .flat_map(|round| round.steps_us.iter().copied())
            .collect();
        let (p50, p99) = (steps.median(), steps.percentile(99.0));
        let cpu = row
            .rounds
            .iter()
            .map(|round| round.cpu_us)
            .collect::<Samples>()
            .median();
        let (algbw, algorithm) = (bytes as f64 / p50 / 1e3, row.rounds[0].algorithm.as_str());
        let (busbw, who) = (
            algbw * row.bus_factor(ranks),
            row.form.map_or(row.library, Form::name),
        );
        let _ = writeln!(
            table,
            "  {operation:13} {bytes:>10} {count:>9} {:5} {who:12} {algorithm:13} {p50:>10.2} {p99:>10.2} {cpu:>10.2} {algbw:>11.2} {busbw:>11.2}",
            args.element.to_string()
        );
        let result = Measurement::new(
            format!("{operation} {bytes} {who} {algorithm}"),
            "us",
            Better::Lower,
            &row.medians(),
        )
        .with("library", row.library)
        .with("op", operation.as_str())
        .with("algorithm", algorithm)
        .with("form", row.form.unwrap_or(Form::Copying).name())
        .with("type", args.element.to_string())
        .with("ranks", ranks)
        .with("bytes", bytes)
        .with("count", count)
        .with("p50_us", p50)
        .with("p99_us", p99)
        .with("cpu_us", cpu)
        .with("algbw_gb_s", algbw)
        .with("busbw_gb_s", busbw);
        report.add(result.with("allocations", row.rounds[0].allocations));
    }
    report.tabulate(table);
}

/// Adds a target for each of Grainline's rows that has one, if a peer ran the same case.
pub(crate) fn judge(args: &Args, rows: &[Row], report: &mut Report) {
    for (ours, form) in rows.iter().filter_map(|row| Some((row, row.form?))) {
        let Size {
            operation, bytes, ..
        } = ours.size;
        let peers = rows
            .iter()
            .filter(|row| row.form.is_none() && row.size == ours.size);
        let mut speedups: Vec<_> = peers
            .map(|peer| (peer.library, peer.medians().ratio_to(&ours.medians())))
            .collect();
        speedups.sort_by(|a, b| a.1.total_cmp(&b.1));
        if args.payload == "host" {
            speedups.truncate(1);
        }
        for (library, speedup) in speedups {
            let limit = match library {
                _ if bytes < MIB => {
                    (args.nodes == 1 && operation == Operation::AllReduce && bytes == 12 << 10)
                        .then_some(1.0)
                }
                GLOO => Some(10.0),
                TORCH_IPC => (form != Form::Copying).then_some(1.0),
                _ if args.nodes == 1 && form == Form::Loaned => Some(2.0),
                _ => Some(1.0),
            };
            if let Some(limit) = limit {
                report.target(Target::at_least(
                    format!("{operation} {bytes} {}: speed / {library}", form.name()),
                    speedup,
                    limit,
                ));
            }
        }
    }
    if let Some(most) = rows
        .iter()
        .flat_map(|row| &row.rounds)
        .filter_map(|round| round.allocations)
        .reduce(f64::max)
    {
        report.target(Target::at_most("allocations in a step", most, 0.0));
    }
}
