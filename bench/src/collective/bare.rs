//! What a form costs two ranks with no library: only its passes over memory and, between nodes,
//! its bytes through a TCP socket each way. It has no headers, commits or acknowledgements, and
//! uses the C library's copy, which Grainline's own choice of stores can beat.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::RwLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use crate::harness::usage;
use anyhow::{Result, anyhow, ensure};
use grainline_collective::{Algorithm, Element, Operator, Provider};

use crate::collective::args::{Args, Form, Size};
use crate::collective::ranks::cores;
use crate::collective::steps::{Timing, WARM_UP, fresh_byte, read_all};

/// A rank that waits this long has lost the other.
const PATIENCE: Duration = Duration::from_secs(20);
/// The two phases of a step: blocks of the input, and shares of a sum.
const PHASES: usize = 2;

/// The cases that have a bare counterpart.
pub(crate) fn cases(args: &Args) -> Vec<(Size, Form)> {
    let applies = args.ranks == 2
        && cores() >= 2
        && args.payload == "host"
        && (args.element, args.operator) == (Element::F32, Operator::Sum)
        && args
            .provider
            .is_none_or(|provider| provider == Provider::Tcp);
    let has_work = |&(size, form): &(Size, Form)| {
        let only_lends = args.nodes == 1 && form == Form::Loaned && !size.operation.folds();
        applies
            && size.is_compared()
            && size.bytes >= 1 << 20
            && size.bytes.is_multiple_of(8)
            && !only_lends
    };
    let forms = |size| args.form.iter().map(move |&form| (size, form));
    args.sizes(2)
        .into_iter()
        .flat_map(forms)
        .filter(has_work)
        .collect()
}

/// Times every case once. An all-reduce has the shots that the library took for its size.
pub(crate) fn round(args: &Args, own_round: &[Timing]) -> Result<Vec<Timing>> {
    let own_cases = args.cases(2);
    let time = |(size, form)| {
        let own = own_cases
            .iter()
            .zip(own_round)
            .find(|(case, _)| case.size == size);
        let one_shot =
            own.is_some_and(|(_, timing)| timing.algorithm == Algorithm::OneShot.as_str());
        time(
            args,
            Job {
                size,
                form,
                one_shot,
            },
        )
    };
    cases(args).into_iter().map(time).collect()
}

#[derive(Clone, Copy)]
struct Job {
    size: Size,
    form: Form,
    /// Whether the other rank reads all of the input, and not half.
    one_shot: bool,
}

impl Job {
    fn slot_len(self) -> usize {
        let is_whole = self.one_shot && self.size.operation.folds();
        self.size.bytes / if is_whole { 1 } else { 2 }
    }
}

fn time(args: &Args, job: Job) -> Result<Timing> {
    let mut wires = [None, None];
    if args.nodes > 1 {
        let ([to_1, from_0], [to_0, from_1]) = (connection()?, connection()?);
        wires = [
            Some(Wire {
                to: to_1,
                from: from_1,
            }),
            Some(Wire {
                to: to_0,
                from: from_0,
            }),
        ];
    }
    // Each rank has a ring for each phase, and a replica of the other's.
    let ring = || {
        (0..args.depth(job.form) * PHASES)
            .map(|_| Buffer::new(job.slot_len()).into())
            .collect()
    };
    let node = Node {
        arrivals: AtomicUsize::new(0),
        rings: [ring(), ring()],
        replicas: [ring(), ring()],
    };
    let [first, second] = std::thread::scope(|threads| {
        let node = &node;
        [0, 1]
            .map(|me| {
                let wire = wires[me].take();
                threads.spawn(move || Rank::new(node, me, wire, job)?.run())
            })
            .map(|thread| {
                thread
                    .join()
                    .map_err(|_| anyhow!("a bare rank panicked"))
                    .flatten()
            })
    });
    let (mut timing, other) = (first?, second?);
    for (step, other) in timing.steps_us.iter_mut().zip(other.steps_us) {
        *step = step.max(other);
    }
    timing.cpu_us += other.cpu_us;
    Ok(timing)
}

/// Bytes that start on a page.
struct Buffer {
    room: Vec<u8>,
    len: usize,
}

impl Buffer {
    fn new(len: usize) -> Self {
        Self {
            room: vec![0; len + 4096],
            len,
        }
    }

    fn bytes(&self) -> &[u8] {
        &self.room[self.room.as_ptr().align_offset(4096)..][..self.len]
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        let start = self.room.as_ptr().align_offset(4096);
        &mut self.room[start..][..self.len]
    }
}

type Ring = Vec<RwLock<Buffer>>;

fn read<T>(slot: &RwLock<Buffer>, look: impl FnOnce(&[u8]) -> T) -> T {
    look(slot.read().expect("the other rank panicked").bytes())
}

fn write<T>(slot: &RwLock<Buffer>, fill: impl FnOnce(&mut [u8]) -> T) -> T {
    fill(slot.write().expect("the other rank panicked").bytes_mut())
}

struct Node {
    arrivals: AtomicUsize,
    rings: [Ring; 2],
    replicas: [Ring; 2],
}

struct Rank<'a> {
    node: &'a Node,
    me: usize,
    wire: Option<Wire>,
    job: Job,
    meetings: usize,
    /// The half of the input that stays with this rank, and the half for the other. In one shot,
    /// the first is the whole input and serves as both.
    kept: Buffer,
    given: Buffer,
    output: Buffer,
}

impl<'a> Rank<'a> {
    fn new(node: &'a Node, me: usize, wire: Option<Wire>, job: Job) -> Result<Self> {
        usage::pin_to_core(me)?;
        let [kept, given, output] =
            [job.slot_len(), job.slot_len(), job.size.bytes].map(Buffer::new);
        Ok(Self {
            node,
            me,
            wire,
            job,
            meetings: 0,
            kept,
            given,
            output,
        })
    }

    fn run(mut self) -> Result<Timing> {
        let (mut steps_us, mut cpu) = (Vec::new(), Duration::ZERO);
        for step in 0..WARM_UP + self.job.size.steps {
            let slot = step * PHASES % self.node.rings[0].len();
            let (used, begun) = (usage::thread_cpu_time(), Instant::now());
            self.fill(slot, fresh_byte(step, self.me));
            let (fill_cpu, fill_time) = (usage::thread_cpu_time() - used, begun.elapsed());
            self.meet()?;
            let (used, begun) = (usage::thread_cpu_time(), Instant::now());
            let result = self.step(slot)?;
            if step >= WARM_UP {
                steps_us.push((fill_time + begun.elapsed()).as_secs_f64() * 1e6);
                cpu += fill_cpu + (usage::thread_cpu_time() - used);
            }
            self.check(step, result)?;
        }
        Ok(Timing {
            algorithm: self.wire.map_or("memory", |_| "sockets").into(),
            cpu_us: cpu.as_secs_f64() * 1e6 / steps_us.len() as f64,
            steps_us,
            allocations: None,
        })
    }

    fn fill(&mut self, slot: usize, byte: u8) {
        let Job { form, one_shot, .. } = self.job;
        if form != Form::Copying {
            write(&self.node.rings[self.me][slot], |slot| slot.fill(byte));
        } else if !one_shot {
            self.given.bytes_mut().fill(byte);
        }
        if form == Form::Copying || !one_shot {
            self.kept.bytes_mut().fill(byte);
        }
    }

    /// Returns the slot that holds the end of the result, unless that is in the output.
    fn step(&mut self, slot: usize) -> Result<Option<&'a RwLock<Buffer>>> {
        let (
            own,
            Job {
                size,
                form,
                one_shot,
            },
        ) = (&self.node.rings[self.me], self.job);
        if form == Form::Copying {
            let given = if one_shot { &self.kept } else { &self.given };
            write(&own[slot], |slot| slot.copy_from_slice(given.bytes()));
        }
        let mut theirs = self.swap(slot)?;
        let mut ours = (one_shot && form != Form::Copying).then_some(&own[slot]);
        if size.operation.folds() && !one_shot {
            write(&own[slot + 1], |sum| {
                read(theirs, |theirs| add(sum, self.kept.bytes(), theirs))
            });
            (ours, theirs) = (Some(&own[slot + 1]), self.swap(slot + 1)?);
        }
        let sums = size.operation.folds() && one_shot;
        if form == Form::Loaned && !sums {
            ours.map_or_else(|| read_all(self.kept.bytes()), |ours| read(ours, read_all));
            read(theirs, read_all);
            return Ok(Some(theirs));
        }
        let output = self.output.bytes_mut();
        let mut finish = |ours: &[u8]| {
            read(theirs, |theirs| {
                if sums {
                    return add(output, ours, theirs);
                }
                output[..ours.len()].copy_from_slice(ours);
                output[ours.len()..].copy_from_slice(theirs);
            })
        };
        match ours {
            Some(ours) => read(ours, finish),
            None => finish(self.kept.bytes()),
        }
        read_all(self.output.bytes());
        Ok(None)
    }

    fn check(&self, step: usize, lent: Option<&RwLock<Buffer>>) -> Result<()> {
        let value = |rank| f32::from_ne_bytes([fresh_byte(step, rank); 4]);
        let own = if self.job.size.operation.folds() {
            value(self.me)
        } else {
            0.0
        };
        let expected = (own + value(1 - self.me)).to_ne_bytes();
        let is_right = match lent {
            Some(slot) => read(slot, |bytes| bytes.ends_with(&expected)),
            None => self.output.bytes().ends_with(&expected),
        };
        ensure!(
            is_right,
            "the bare {} is wrong in step {step}",
            self.job.size.operation
        );
        Ok(())
    }

    /// Gives the other rank a slot, and returns where its own can be read.
    fn swap(&mut self, slot: usize) -> Result<&'a RwLock<Buffer>> {
        let node = self.node;
        let Some(wire) = &self.wire else {
            return self.meet().map(|()| &node.rings[1 - self.me][slot]);
        };
        let replica = &node.replicas[self.me][slot];
        read(&node.rings[self.me][slot], |own| {
            write(replica, |replica| wire.transfer(own, replica))
        })?;
        Ok(replica)
    }

    fn meet(&mut self) -> Result<()> {
        self.meetings += 1;
        self.node.arrivals.fetch_add(1, Ordering::AcqRel);
        let begun = Instant::now();
        while self.node.arrivals.load(Ordering::Acquire) < 2 * self.meetings {
            ensure!(
                begun.elapsed() < PATIENCE,
                "the other bare rank did not come"
            );
        }
        Ok(())
    }
}

fn add(sum: &mut [u8], left: &[u8], right: &[u8]) {
    let pairs = left.as_chunks().0.iter().zip(right.as_chunks().0);
    for (sum, (left, right)) in sum.as_chunks_mut().0.iter_mut().zip(pairs) {
        *sum = (f32::from_ne_bytes(*left) + f32::from_ne_bytes(*right)).to_ne_bytes();
    }
}

/// The two ends of a connection on loopback.
fn connection() -> Result<[TcpStream; 2]> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let ends = [
        TcpStream::connect(listener.local_addr()?)?,
        listener.accept()?.0,
    ];
    for end in &ends {
        end.set_nodelay(true)?;
        end.set_nonblocking(true)?;
    }
    Ok(ends)
}

/// A connection each way, as the fabric has. That is faster than one for both.
struct Wire {
    to: TcpStream,
    from: TcpStream,
}

impl Wire {
    /// Sends and receives by turns, without sleeping.
    fn transfer(&self, mut unsent: &[u8], mut unfilled: &mut [u8]) -> Result<()> {
        /// The length of the fabric's writes.
        const TURN: usize = 512 << 10;
        let moved = |outcome: std::io::Result<usize>| match outcome {
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
            Ok(0) => Err(ErrorKind::UnexpectedEof.into()),
            other => other,
        };
        let begun = Instant::now();
        while !unsent.is_empty() || !unfilled.is_empty() {
            if !unsent.is_empty() {
                unsent = &unsent[moved((&self.to).write(&unsent[..unsent.len().min(TURN)]))?..];
            }
            if !unfilled.is_empty() {
                let filled = moved((&self.from).read(unfilled))?;
                unfilled = &mut unfilled[filled..];
            }
            ensure!(begun.elapsed() < PATIENCE, "the other bare rank stopped");
        }
        Ok(())
    }
}
