//! The work of each load, step by step.

use std::path::PathBuf;
use std::time::Duration;

use crate::harness::Samples;
use anyhow::{Result, ensure};
use grainline::{Definition, Domain, FlowId, GrainReader, WriterOptions};
use serde::{Deserialize, Serialize};

use super::round::Round;
use crate::flow::fixture::RATE;
use crate::flow::paced_writer::next_commit;

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) enum Load {
    Picture {
        height: u32,
    },
    /// Of a flow that another process is writing.
    Readers {
        flow: FlowId,
        count: u32,
        commits: usize,
    },
    Flows {
        count: u32,
    },
}

impl Load {
    /// Its name, and the size to which its costs should be proportional.
    pub fn describe(self) -> (String, u32) {
        match self {
            Self::Picture { height } => (format!("{height}p"), height * height),
            Self::Readers { count, .. } => (format!("{count} readers"), count),
            Self::Flows { count } => (format!("{count} flows"), count),
        }
    }

    pub fn run(self, domain: PathBuf) -> Result<Round> {
        let (domain, mut round) = (Domain::open(domain)?, Round::default());
        match self {
            Self::Picture { height } => large_grains(&domain, &mut round, height),
            Self::Readers {
                flow,
                count,
                commits,
            } => many_readers(&domain, &mut round, flow, count, commits),
            Self::Flows { count } => many_flows(&domain, &mut round, count),
        }?;
        Ok(round)
    }
}

fn large_grains(domain: &Domain, round: &mut Round, height: u32) -> Result<()> {
    let definition = Definition::video(height * 16 / 9, height, RATE).build()?;
    let writer = round.time("create the ring", || {
        Ok(domain.grain_writer(&definition, &WriterOptions::new())?)
    })?;
    let reader = round.time("open a reader", || Ok(domain.grain_reader(writer.id())?))?;
    let lap = 1..=u64::from(writer.layout().slots);
    round.time("fill its first lap", || {
        Ok(lap.clone().try_for_each(|index| {
            let mut loan = writer.open(index)?;
            loan.fill(0x55)?;
            loan.commit()
        })?)
    })?;
    let mut piece = vec![0; 1 << 18];
    round.time("copy that lap out", || {
        for index in lap {
            let grain = reader.try_get(index)?;
            for offset in (0..grain.len()).step_by(piece.len()) {
                let len = piece.len().min(grain.len() - offset);
                grain.read_at(offset, std::hint::black_box(&mut piece[..len]))?;
            }
        }
        Ok(())
    })?;
    round.note_resources()
}

fn many_readers(
    domain: &Domain,
    round: &mut Round,
    flow: FlowId,
    count: u32,
    commits: usize,
) -> Result<()> {
    let readers: Vec<GrainReader> = round.time("open them", || {
        (0..count).map(|_| Ok(domain.grain_reader(flow)?)).collect()
    })?;
    let listen = |reader| -> Result<Vec<f64>> {
        (0..commits)
            .map(|_| Ok(next_commit(reader)?.read as f64 / 1e6))
            .collect()
    };
    let mut latencies = Samples::new();
    std::thread::scope(|scope| {
        let threads: Vec<_> = readers
            .iter()
            .map(|reader| scope.spawn(move || listen(reader)))
            .collect();
        round.note_resources()?;
        for thread in threads {
            let joined = thread.join();
            latencies.extend(joined.unwrap_or_else(|panic| std::panic::resume_unwind(panic))?);
        }
        anyhow::Ok(())
    })?;
    round.note("commit to frame read", "ms", latencies.median());
    Ok(())
}

fn many_flows(domain: &Domain, round: &mut Round, count: u32) -> Result<()> {
    let mut writers: Vec<_> = round.time("create them", || {
        let create = |_| {
            let definition = Definition::ancillary(RATE).build()?;
            Ok(domain.grain_writer(&definition, &WriterOptions::new())?)
        };
        (0..count).map(create).collect()
    })?;
    let readers: Vec<_> = round.time("open a reader of each", || {
        let open = writers
            .iter()
            .map(|writer| domain.grain_reader(writer.id()));
        Ok(open.collect::<Result<_, _>>()?)
    })?;
    round.time("write and read a grain of each", || {
        for (writer, reader) in writers.iter().zip(&readers) {
            writer.open(1)?.commit()?;
            reader.try_get(1)?;
        }
        Ok(())
    })?;
    round.time("list them, with status", || {
        for id in domain.flows()? {
            domain.status(id)?;
        }
        Ok(())
    })?;
    let mut watch = domain.watch();
    round.time("report them to a watch", || {
        for _ in 0..count {
            ensure!(watch.next(Duration::ZERO)?.is_some(), "a flow went unseen");
        }
        Ok(())
    })?;
    round.note_resources()?;
    drop(readers);

    let abandoned = writers.split_off(writers.len() / 2);
    let garbage = abandoned.len();
    for writer in abandoned {
        writer.set_keep_on_release(true);
    }
    let collected = round.time("collect half of them", || Ok(domain.collect_garbage()?))?;
    ensure!(
        collected.flows.len() == garbage,
        "{} of {garbage} writerless flows were collected",
        collected.flows.len()
    );
    round.time("release the others", || {
        drop(writers);
        Ok(())
    })
}
