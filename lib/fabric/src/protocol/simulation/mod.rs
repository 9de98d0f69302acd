//! Both ends of the protocol on real flows, joined by a network that does its worst: it tears and
//! reorders writes, and stalls any part for as long as a seed says. Whatever a replica shows must
//! have been committed at the source.

pub(crate) mod fuzz;
#[cfg(test)]
mod invalid_records;
mod network;
mod producer;
#[cfg(test)]
mod slow_link;

use std::sync::Arc;
use std::time::{Duration, Instant};

use grainline::{
    Definition, Domain, FlowId, GrainReader, PixelFormat, Rate, Reader, SampleReader, Writer,
    WriterOptions,
};
use grainline_test_support::TempDomain;

use self::network::{FakeRegistrar, LANES, Network, Random};
use self::producer::{AudioProducer, VideoProducer};
use super::{Counters, Now, Outbox, Receiving, Record, Replica, Sending, Source};
use crate::status::{FlowState, Path};
use crate::{Provider, ReceiveOptions, SendOptions, Transport};

/// The parts that act, and stall, on their own. The lanes follow them.
const VIDEO: usize = 0;
const AUDIO: usize = 1;
const SENDER: usize = 2;
const RECEIVER: usize = 3;
const RECORDS_OUT: usize = 4;
const RECORDS_BACK: usize = 5;
const FIRST_LANE: usize = 6;
const ACTORS: usize = FIRST_LANE + LANES;

struct Link {
    // First: the writes under way point into the other two.
    network: Network,
    sending: Sending,
    receiving: Receiving,
    from_sender: Outbox,
    from_receiver: Outbox,
    /// Each flow's counters at the sender and at the receiver.
    counters: [Option<[Arc<Counters>; 2]>; 2],
}

impl Link {
    fn new(registrar: &mut FakeRegistrar) -> Self {
        let carrier = &mut registrar.capabilities;
        carrier.targets = Arc::default();
        Self {
            network: Network::default(),
            sending: Sending::new(carrier.transport, LANES),
            receiving: Receiving::new(carrier),
            from_sender: Outbox::default(),
            from_receiver: Outbox::default(),
            counters: [None, None],
        }
    }
}

struct World {
    link: Link,
    random: Random,
    now: Now,
    /// The sender's, and the receiver's.
    registrars: [FakeRegistrar; 2],
    video: VideoProducer,
    audio: AudioProducer,
    sources: [Reader; 2],
    replicas: [Arc<Writer>; 2],
    pictures: GrainReader,
    sound: SampleReader,
    seen: Seen,
    _directories: [TempDomain; 2],
}

/// Proof that the runs reached the cases that they are for.
#[derive(Debug, Default)]
struct Seen {
    grains_checked: u64,
    partial_grains_checked: u64,
    sounding_samples: u64,
    lost: [u64; 2],
    paths: Vec<[Option<Path>; 2]>,
}

impl World {
    fn new(seed: u64, seen: Seen) -> Self {
        let mut random = Random(seed);
        let directories = [TempDomain::new(), TempDomain::new()];
        let [here, there] = [0, 1].map(|at| Domain::open(directories[at].path()).unwrap());
        let picture = Definition::video(48, 6, Rate::hz(50))
            .id(FlowId::from_name("picture"))
            .pixel_format(PixelFormat::V210a)
            .build()
            .unwrap();
        let sound = Definition::audio(2, Rate::hz(48_000))
            .id(FlowId::from_name("sound"))
            .build()
            .unwrap();
        let mut depth = || WriterOptions::new().slots(2 + random.below(11) as u32);
        let history = |millis| WriterOptions::new().history(Duration::from_millis(millis));
        let video = VideoProducer::new(here.grain_writer(&picture, &depth()).unwrap());
        let audio = AudioProducer::new(
            here.sample_writer(&sound, &history(10 << (seed % 2)))
                .unwrap(),
        );
        let replicas = [
            there.writer(&picture, &depth()),
            there.writer(&sound, &history(20 >> (seed % 2))),
        ];
        let transport =
            [Provider::Verbs.into(), Transport::Stream, Transport::Local][seed as usize % 3];
        let mut registrars = [0, 1].map(|end| {
            FakeRegistrar::new(
                transport,
                seed >> (end + 1) & 1 == 1 && transport != Transport::Local,
            )
        });
        let mut world = Self {
            link: Link::new(&mut registrars[1]),
            now: Now {
                instant: Instant::now(),
                tai: 1,
            },
            registrars,
            random,
            video,
            audio,
            sources: [&picture, &sound].map(|definition| here.reader(definition.id()).unwrap()),
            replicas: replicas.map(|writer| Arc::new(writer.unwrap())),
            pictures: there.grain_reader(picture.id()).unwrap(),
            sound: there.sample_reader(sound.id()).unwrap(),
            seen,
            _directories: directories,
        };
        world.mend();
        world
    }

    /// Adds each flow at each end that lacks it, as the owner of a link would.
    fn mend(&mut self) {
        let Link {
            sending,
            receiving,
            from_sender,
            from_receiver,
            counters,
            ..
        } = &mut self.link;
        for (flow, counters) in counters.iter_mut().enumerate() {
            let mut send = || {
                let source = Source::new(
                    self.sources[flow].clone(),
                    SendOptions::new(),
                    &self.registrars[0],
                )
                .unwrap();
                let counters = source.counters.clone();
                sending.add(source, from_sender);
                counters
            };
            let mut receive = || {
                let replica = Replica::new(
                    self.replicas[flow].clone(),
                    ReceiveOptions::new(),
                    &self.registrars[1],
                )
                .unwrap();
                let counters = replica.counters.clone();
                receiving.add(replica, from_receiver);
                counters
            };
            let has_ended = |counters: &Counters| match counters.status().state {
                FlowState::Ended(reason) => {
                    assert_eq!(reason, crate::End::Closed);
                    true
                }
                _ => false,
            };
            let [at_sender, at_receiver] = counters.get_or_insert_with(|| [send(), receive()]);
            if has_ended(at_sender) {
                *at_sender = send();
            }
            if has_ended(at_receiver) {
                self.seen.lost[flow] += at_receiver.status().lost;
                *at_receiver = receive();
            }
        }
    }

    /// Drops a flow's handle at one end, or the whole link, with writes still under way.
    fn disrupt(&mut self) {
        let [at_sender, at_receiver] = self.link.counters[self.random.below(2)].clone().unwrap();
        match self.random.below(3) {
            0 => {
                self.link.sending.remove(&at_sender);
                at_sender.end(crate::End::Closed);
            }
            1 => {
                self.link
                    .receiving
                    .remove(&at_receiver, &mut self.link.from_receiver);
                at_receiver.end(crate::End::Closed);
            }
            _ => self.link = Link::new(&mut self.registrars[1]),
        }
        self.mend();
    }

    fn act(&mut self, actor: usize) {
        self.now.instant += Duration::from_micros(500);
        let Link {
            network,
            sending,
            receiving,
            from_sender,
            from_receiver,
            ..
        } = &mut self.link;
        match actor {
            VIDEO => self.video.step(&mut self.random),
            AUDIO => self.audio.step(&mut self.random),
            SENDER => {
                // Small grains go in records or on lanes, as this changes.
                sending.conditions.pacing_delay =
                    Duration::from_millis(self.random.below(50) as u64);
                for source in &self.sources {
                    sending.channels.touch(source.id());
                }
                sending.advance(from_sender, self.now);
                while network.has_room()
                    && let Some(piece) = sending.next_piece(0, from_sender)
                {
                    network.post(piece);
                }
            }
            RECEIVER => receiving.advance(from_receiver, self.now),
            RECORDS_OUT => deliver(from_sender, &mut self.random, |channel, record| {
                receiving.handle_record(channel, record).unwrap()
            }),
            RECORDS_BACK => deliver(from_receiver, &mut self.random, |channel, record| {
                sending.handle_record(channel, record, from_sender).unwrap()
            }),
            lane => {
                let targets = self.registrars[1].capabilities.targets().map(Arc::as_ref);
                network.step(
                    lane - FIRST_LANE,
                    &mut self.random,
                    sending,
                    receiving,
                    targets,
                );
            }
        }
        if actor == RECEIVER || actor >= FIRST_LANE {
            self.check_pictures();
        }
    }

    fn check_pictures(&mut self) {
        let Some(head) = self.pictures.head() else {
            return;
        };
        for index in head.saturating_sub(self.pictures.layout().slots.into())..=head {
            if let Ok(grain) = self.pictures.try_get_slices(index, 1)
                && !grain.is_invalid()
            {
                self.video.check(&grain);
                self.seen.grains_checked += 1;
                self.seen.partial_grains_checked += u64::from(!grain.is_complete());
            }
        }
    }

    fn run(mut self, steps: usize) -> Seen {
        let mut stalled_until = [0; ACTORS];
        for step in 0..steps {
            // The network needs many steps for each of the producer's.
            let actor = if self.random.below(3) == 0 {
                self.random.below(ACTORS)
            } else {
                SENDER + self.random.below(ACTORS - SENDER)
            };
            match self.random.below(1500) {
                0 => self.disrupt(),
                1..=8 => stalled_until[actor] = step + self.random.below(500),
                9..=30 => self.mend(),
                31..=36 => self.seen.sounding_samples += self.audio.check(&self.sound),
                _ if step >= stalled_until[actor] => self.act(actor),
                _ => {}
            }
        }
        self.settle();
        for (flow, [at_sender, at_receiver]) in self.link.counters.iter().flatten().enumerate() {
            self.seen.lost[flow] += at_receiver.status().lost;
            if flow == VIDEO {
                self.seen
                    .paths
                    .push([at_sender.status().path, at_receiver.status().path]);
            }
        }
        self.seen
    }

    /// Once nothing stalls, the last grain and the last samples must arrive.
    fn settle(&mut self) {
        let (last_grain, last_sample) = (self.video.finish(), self.audio.finish());
        for step in 0..100_000 {
            let has_picture = self
                .pictures
                .try_get(last_grain)
                .is_ok_and(|grain| self.video.is_newest(&grain));
            if has_picture && self.sound.head() == Some(last_sample) {
                assert!(self.audio.check(&self.sound) > 0);
                return;
            }
            self.mend();
            self.act(SENDER + step % (ACTORS - SENDER));
        }
        panic!(
            "stuck at {:?} of {last_grain} and {:?} of {last_sample}",
            self.pictures.head(),
            self.sound.head()
        );
    }
}

/// Hands over the next few records, in order.
fn deliver(from: &mut Outbox, random: &mut Random, mut handle: impl FnMut(u32, &Record<'_>)) {
    for _ in 0..=random.below(8) {
        let Some((channel, record, len)) = from.records.front().filter(|_| from.is_urgent) else {
            break;
        };
        handle(channel, &record);
        from.records.consume(len);
    }
    from.is_urgent &= !from.records.is_empty();
}

fn simulate(seeds: std::ops::Range<u64>) {
    let seen = seeds.fold(Seen::default(), |seen, seed| {
        println!("seed {seed}");
        World::new(seed, seen).run(6000)
    });
    let Seen {
        grains_checked,
        partial_grains_checked,
        sounding_samples,
        lost,
        ref paths,
    } = seen;
    assert!(
        grains_checked > 10_000 && partial_grains_checked > 1000 && sounding_samples > 1000,
        "{seen:?}"
    );
    assert!(lost[VIDEO] > 0 && lost[AUDIO] > 0, "{seen:?}");
    for source in [Path::Direct, Path::HostBounce] {
        assert!(
            [Path::Direct, Path::HostBounce]
                .iter()
                .all(|&target| paths.contains(&[Some(source), Some(target)]))
        );
    }
}

#[test]
fn no_reordering_or_stall_publishes_a_wrong_byte() {
    simulate(0..72);
}

#[test]
#[ignore = "long"]
fn full_only_many_more_seeds() {
    simulate(72..1000);
}
