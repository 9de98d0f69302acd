//! Two domains with a link between them, and media whose every byte says where it belongs.

use std::ops::Range;
use std::sync::{Arc, Mutex, mpsc};

use grainline::{
    Definition, Domain, Grain, GrainLoan, GrainReader, GrainWriter, PixelFormat, Rate,
    SampleReader, SampleWriter, Writer, WriterOptions,
};
use grainline_fabric::*;
use grainline_test_support::{DEADLINE, TempDomain, eventually, pattern};

pub const SEED: u64 = 11;

/// Options that never mistake a busy machine for a broken link.
pub fn patient() -> LinkOptions {
    LinkOptions::new()
        .timeout(DEADLINE)
        .connect_timeout(DEADLINE)
        .lanes(1)
}

pub fn tcp() -> LinkOptions {
    patient().provider(Provider::Tcp)
}

pub fn video(width: u32, height: u32, format: PixelFormat) -> Definition {
    Definition::video(width, height, Rate::hz(50))
        .pixel_format(format)
        .build()
        .unwrap()
}

pub fn small_video() -> Definition {
    video(96, 30, PixelFormat::V210)
}

pub fn audio(channels: u32) -> Definition {
    Definition::audio(channels, Rate::hz(48_000))
        .build()
        .unwrap()
}

pub fn slots(count: u32) -> WriterOptions {
    WriterOptions::new().slots(count)
}

pub struct Host {
    pub domain: Domain,
    _directory: TempDomain,
}

impl Host {
    pub fn new() -> Self {
        let directory = TempDomain::new();
        Self {
            domain: Domain::open(directory.path()).unwrap(),
            _directory: directory,
        }
    }
}

/// The events of one end.
pub struct Events(Mutex<mpsc::Receiver<Event>>, mpsc::Sender<Event>);

impl Events {
    pub fn of(options: &LinkOptions) -> (LinkOptions, Self) {
        let (sender, receiver) = mpsc::channel();
        let events = Self(Mutex::new(receiver), sender.clone());
        (
            options
                .clone()
                .on_event(move |event| drop(sender.send(event))),
            events,
        )
    }

    /// The next event other than `Connected`.
    pub fn next(&self) -> Event {
        match self
            .0
            .lock()
            .unwrap()
            .recv_timeout(DEADLINE)
            .expect("an event")
        {
            Event::Connected => {}
            event => return event,
        }
        self.next()
    }

    pub fn next_end(&self) -> End {
        loop {
            if let Event::Ended { reason, .. } = self.next() {
                return reason;
            }
        }
    }
}

/// Takes a value through JSON, as it travels between hosts.
pub fn carried<T: serde::Serialize + serde::de::DeserializeOwned>(value: &T) -> T {
    serde_json::from_str(&serde_json::to_string(value).unwrap()).unwrap()
}

pub struct Link {
    pub sender: Sender,
    pub receiver: Receiver,
    pub sender_events: Events,
    pub receiver_events: Events,
}

impl Link {
    pub fn new(options: &LinkOptions) -> Self {
        let ((sending, sender_events), (receiving, receiver_events)) =
            (Events::of(options), Events::of(options));
        let (sender, receiver) = if options.transport() == Transport::Local {
            // Its two ends share a handler, so each list gets the events of both.
            let (first, second) = (sender_events.1.clone(), receiver_events.1.clone());
            let both = move |event: Event| drop((first.send(event.clone()), second.send(event)));
            local_link(&options.clone().on_event(both)).unwrap()
        } else {
            let offer = carried(&Offer::new(&sending).unwrap());
            let (receiver, invitation) = Receiver::listen(&receiving, &offer).unwrap();
            (
                Sender::connect(&sending, &carried(&invitation)).unwrap(),
                receiver,
            )
        };
        Self {
            sender,
            receiver,
            sender_events,
            receiver_events,
        }
    }

    /// Adds a flow at both ends, and waits until they have agreed on it.
    pub fn carry(&self, source: &Host, replica: &Arc<Writer>) -> (Outgoing, Incoming) {
        let outgoing = self
            .sender
            .add(
                source.domain.reader(replica.id()).unwrap(),
                SendOptions::new(),
            )
            .unwrap();
        let incoming = self
            .receiver
            .add(replica.clone(), ReceiveOptions::new())
            .unwrap();
        eventually("the flow to start", || {
            incoming.status().state != FlowState::Waiting
        });
        assert_eq!(incoming.status().state, FlowState::Flowing);
        (outgoing, incoming)
    }
}

/// A flow that is being replicated: write to `writer`, and read from `reader`.
pub struct Replicated<W, R> {
    pub writer: W,
    pub reader: R,
    pub replica: Arc<Writer>,
    pub outgoing: Outgoing,
    pub incoming: Incoming,
}

pub struct Rig {
    pub link: Link,
    pub source: Host,
    pub target: Host,
}

impl Rig {
    pub fn new(options: &LinkOptions) -> Self {
        Self {
            link: Link::new(options),
            source: Host::new(),
            target: Host::new(),
        }
    }

    pub fn grains(
        &self,
        definition: &Definition,
        source: &WriterOptions,
        target: &WriterOptions,
    ) -> Replicated<GrainWriter, GrainReader> {
        let writer = self.source.domain.grain_writer(definition, source).unwrap();
        let replica = Arc::new(self.target.domain.writer(definition, target).unwrap());
        let (outgoing, incoming) = self.link.carry(&self.source, &replica);
        Replicated {
            writer,
            reader: self.target.domain.grain_reader(definition.id()).unwrap(),
            replica,
            outgoing,
            incoming,
        }
    }

    pub fn samples(
        &self,
        definition: &Definition,
        source: &WriterOptions,
        target: &WriterOptions,
    ) -> Replicated<SampleWriter, SampleReader> {
        let writer = self
            .source
            .domain
            .sample_writer(definition, source)
            .unwrap();
        let replica = Arc::new(self.target.domain.writer(definition, target).unwrap());
        let (outgoing, incoming) = self.link.carry(&self.source, &replica);
        Replicated {
            writer,
            reader: self.target.domain.sample_reader(definition.id()).unwrap(),
            replica,
            outgoing,
            incoming,
        }
    }
}

pub fn write_grain(writer: &GrainWriter, index: u64) {
    writer
        .write(
            index,
            &pattern::bytes(writer.layout().grain_size, SEED, index),
        )
        .unwrap();
}

/// Fills some slices in every plane, and commits them.
pub fn write_slices(loan: &mut GrainLoan, slices: Range<u16>) {
    for bytes in loan.layout().byte_ranges(slices.clone()) {
        let mut part = vec![0; bytes.len()];
        pattern::fill_at(&mut part, SEED, loan.index(), bytes.start);
        loan.write_at(bytes.start, &part).unwrap();
    }
    loan.commit_slices(slices.end).unwrap();
}

/// Checks every slice that the grain claims to have.
#[track_caller]
pub fn check_slices(grain: &Grain) {
    assert!(!grain.is_invalid(), "grain {} is invalid", grain.index());
    for bytes in grain.layout().byte_ranges(0..grain.valid_slices()) {
        let mut part = vec![0; bytes.len()];
        grain.read_at(bytes.start, &mut part).unwrap();
        pattern::check_at(&part, SEED, grain.index(), bytes.start).unwrap();
    }
}

#[track_caller]
pub fn expect_grain(reader: &GrainReader, index: u64) {
    check_slices(&reader.get(index, DEADLINE).unwrap());
}

/// Sends each grain, and checks it at the replica before the next.
#[track_caller]
pub fn pass_grains(writer: &GrainWriter, reader: &GrainReader, indices: Range<u64>) {
    for index in indices {
        write_grain(writer, index);
        expect_grain(reader, index);
    }
}

/// Sends grains in bands. The replica must get each band, and never show more than was committed.
pub fn pass_bands(writer: &GrainWriter, reader: &GrainReader, indices: Range<u64>, bands: u16) {
    let band = writer.layout().total_slices / bands;
    for index in indices {
        let mut loan = writer.open(index).unwrap();
        for end in (1..=bands).map(|number| number * band) {
            write_slices(&mut loan, end - band..end);
            let grain = reader.get_slices(index, end, DEADLINE).unwrap();
            assert_eq!(grain.valid_slices(), end);
            check_slices(&grain);
        }
    }
}

fn samples(channels: u32, range: Range<u64>) -> Vec<f32> {
    range
        .flat_map(|index| {
            (0..channels).map(move |channel| pattern::sample(SEED, channel as _, index))
        })
        .collect()
}

pub fn write_samples(writer: &SampleWriter, range: Range<u64>) {
    writer
        .write_interleaved(range.end, &samples(writer.layout().channels, range))
        .unwrap();
}

#[track_caller]
pub fn expect_samples(reader: &SampleReader, range: Range<u64>) {
    let expected = samples(reader.layout().channels, range.clone());
    let mut found = vec![0f32; expected.len()];
    reader
        .get(range.end, range.clone().count(), DEADLINE)
        .unwrap()
        .copy_interleaved(&mut found)
        .unwrap();
    assert!(found == expected, "samples {range:?} differ");
}
