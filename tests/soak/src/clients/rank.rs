//! A rank, which joins each epoch that the supervisor announces and checks every result.

use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::Result;
use grainline::Interrupt;
use grainline_collective::{Element, Error, Group, Operation, Operator, Provider, Spec};
use grainline_test_support::pattern;

use super::stop;
use crate::message::{Message, RankSettings};
use crate::plant::Plant;
use crate::report::Defect;

/// Between the lengths of the short freezes and the long ones. It grows with each epoch in a
/// row that makes no step, so that a slow machine gets one in the end.
const TIMEOUT: Duration = Duration::from_secs(2);
const STEP_INTERVAL: Duration = Duration::from_millis(150);
const MAX_COUNT: usize = 700;
const OPERATIONS: [Operation; 3] = [
    Operation::AllReduce,
    Operation::AllGather,
    Operation::AllToAll,
];

static ANNOUNCED: AtomicU64 = AtomicU64::new(0);

pub fn run(domain: &Path, settings: &RankSettings, plant: Option<Plant>) -> Result<()> {
    std::thread::spawn(|| {
        for line in std::io::stdin().lines().map_while(Result::ok) {
            ANNOUNCED.store(line.parse().expect("an epoch"), Ordering::Relaxed);
        }
    });
    let (mut epoch, mut timeout) = (0, TIMEOUT);
    while !stop::requested() {
        let announced = ANNOUNCED.load(Ordering::Relaxed);
        if std::mem::replace(&mut epoch, announced) == announced {
            std::thread::sleep(stop::GLANCE / 5);
            continue;
        }
        let interrupt = Interrupt::new();
        timeout += TIMEOUT / 2;
        let outcome = std::thread::scope(|scope| {
            let work =
                scope.spawn(|| take_part(domain, settings, epoch, &mut timeout, &interrupt, plant));
            while !work.is_finished() {
                if stop::requested() || ANNOUNCED.load(Ordering::Relaxed) != epoch {
                    interrupt.raise();
                }
                std::thread::sleep(stop::GLANCE / 2);
            }
            work.join().expect("a panic aborts")
        });
        match outcome {
            Err(error @ (Error::Invalid(_) | Error::Busy(_))) => return Err(error.into()),
            Err(error) => eprintln!("epoch {epoch}: {error}"),
            Ok(()) => {}
        }
        Message::Ended(epoch).send();
    }
    Ok(())
}

fn take_part(
    domain: &Path,
    settings: &RankSettings,
    epoch: u64,
    timeout: &mut Duration,
    interrupt: &Interrupt,
    plant: Option<Plant>,
) -> Result<(), Error> {
    let mut builder = Group::builder(&settings.group)
        .domain(domain)
        .rank(settings.rank, settings.size)
        .epoch(epoch)
        .timeout(*timeout)
        .interrupt(interrupt.clone());
    if let Some(address) = &settings.rendezvous {
        builder = builder
            .rendezvous(address)
            .no_auth()
            .provider(Provider::Tcp);
    }
    let group = builder.join()?;
    let mut exchanges = Vec::new();
    for operation in OPERATIONS {
        let spec = Spec::new(operation, Element::U32, MAX_COUNT).operator(Operator::Sum);
        exchanges.push((operation, group.exchange(&spec)?));
    }
    for (step, (operation, exchange)) in exchanges.iter().cycle().enumerate() {
        if interrupt.is_raised() {
            break;
        }
        let (mut input, expected) = question(*operation, settings, epoch, step as u64);
        if plant == Some(Plant::WrongSum) && *operation == Operation::AllReduce {
            input[0] ^= 1;
        }
        let mut output = vec![0; expected.len()];
        exchange.run(&input, &mut output)?;
        *timeout = TIMEOUT;
        match output
            .iter()
            .zip(&expected)
            .position(|(found, expected)| found != expected)
        {
            Some(at) => {
                let detail =
                    format!("epoch {epoch}, step {step}: element {at} of {operation:?} is wrong");
                Message::Found(Defect::WrongByte, detail).send();
            }
            None => Message::Stepped {
                steps: 1,
                newest: grainline::time::now(),
            }
            .send(),
        }
        std::thread::sleep(STEP_INTERVAL);
    }
    Ok(())
}

/// This rank's input to a step, and the result that it must get.
fn question(
    operation: Operation,
    settings: &RankSettings,
    epoch: u64,
    step: u64,
) -> (Vec<u32>, Vec<u32>) {
    let count = MAX_COUNT - step as usize % 5 * 150;
    let block = |from: usize, to: usize| -> Vec<u32> {
        let bytes = pattern::bytes(count * 4, epoch << 16 | (from << 8 | to) as u64, step);
        bytes
            .as_chunks()
            .0
            .iter()
            .map(|&word| u32::from_le_bytes(word))
            .collect()
    };
    let ranks = || 0..settings.size;
    match operation {
        Operation::AllToAll => (
            ranks().flat_map(|to| block(settings.rank, to)).collect(),
            ranks()
                .flat_map(|from| block(from, settings.rank))
                .collect(),
        ),
        Operation::AllGather => (
            block(settings.rank, 0),
            ranks().flat_map(|from| block(from, 0)).collect(),
        ),
        _ => {
            let add = |sum: Vec<u32>, from| {
                sum.iter()
                    .zip(block(from, 0))
                    .map(|(a, b)| a.wrapping_add(b))
                    .collect()
            };
            (block(settings.rank, 0), ranks().fold(vec![0; count], add))
        }
    }
}
