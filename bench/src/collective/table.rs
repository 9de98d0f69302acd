//! Turns timings into results, targets and a table in the manner of nccl-tests.

use std::fmt::Write;

use crate::harness::{Better, Measurement, Report, Samples, Target};
use grainline_collective::Operation;

use crate::collective::args::{Args, Case, Form, Size};
use crate::collective::peers::{GLOO, TORCH_IPC};
use crate::collective::steps::Timing;

const MIB: usize = 1 << 20;

/// Whose time a row gives.
#[derive(Clone, Copy)]
pub(crate) enum Subject {
    Grainline(Case),
    Peer(&'static str),
    Bare(Form),
}

/// One subject on one case, over all rounds.
pub(crate) struct Row {
    pub subject: Subject,
    pub size: Size,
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

fn remark(opt_ins: Option<&String>) -> String {
    opt_ins.map_or(String::new(), |list| format!(" (opt-in: {list})"))
}

/// Adds the rows to the report, which prints them as a table.
pub(crate) fn record(args: &Args, ranks: usize, rows: &[Row], report: &mut Report) {
    let mut table = format!(
        "# {:13} {:>10} {:>9} {:5} {:15} {:13} {:>10} {:>10} {:>10} {:>11} {:>11}\n",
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
        let busbw = algbw * row.bus_factor(ranks);
        let (library, form, who) = match row.subject {
            Subject::Grainline(case) => ("Grainline", case.form, case.form.name().to_owned()),
            Subject::Peer(name) => (name, Form::Copying, name.to_owned()),
            Subject::Bare(form) => ("bare", form, format!("bare {}", form.name())),
        };
        let opt_ins = match row.subject {
            Subject::Grainline(case) => args.opt_ins(case),
            _ => None,
        };
        let _ = writeln!(
            table,
            "  {operation:13} {bytes:>10} {count:>9} {:5} {who:15} {algorithm:13} {p50:>10.2} {p99:>10.2} {cpu:>10.2} {algbw:>11.2} {busbw:>11.2}{}",
            args.element.to_string(),
            remark(opt_ins.as_ref()),
        );
        let result = Measurement::new(
            format!("{operation} {bytes} {who} {algorithm}"),
            "us",
            Better::Lower,
            &row.medians(),
        )
        .with("library", library)
        .with("op", operation.as_str())
        .with("algorithm", algorithm)
        .with("form", form.name())
        .with("opt_in", opt_ins)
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
    for ours in rows {
        let Subject::Grainline(case) = ours.subject else {
            continue;
        };
        let (form, remark) = (case.form, remark(args.opt_ins(case).as_ref()));
        let Size {
            operation, bytes, ..
        } = ours.size;
        let speedup = |row: &Row| match row.subject {
            Subject::Peer(name) if row.size == ours.size => {
                Some((name, row.medians().ratio_to(&ours.medians())))
            }
            _ => None,
        };
        let mut speedups: Vec<_> = rows.iter().filter_map(speedup).collect();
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
                    format!(
                        "{operation} {bytes} {}{remark}: speed / {library}",
                        form.name()
                    ),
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
