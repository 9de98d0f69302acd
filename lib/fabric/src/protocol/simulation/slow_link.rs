//! A stream that stalls or is too slow, in simulated time: 50 grains a second in rings of 5.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use grainline::payload::Region;
use grainline::{Definition, Domain, GrainReader, GrainWriter, Rate, WriterOptions};
use grainline_test_support::{TempDomain, pattern};

use crate::protocol::{Counters, Now, Outbox, Piece, Receiving, Record, Replica, Sending, Source};
use crate::staging::CpuRegistrar;
use crate::{FlowState, Hmem, ReceiveOptions, SendOptions, Transport};

const PIECE: usize = 1024;
/// The pieces of a grain, and the milliseconds between two grains.
const PIECES: u64 = 20;

struct Link {
    on_the_wire: VecDeque<(Piece, Vec<u8>)>,
    sending: Sending,
    receiving: Receiving,
    registrar: CpuRegistrar,
    outboxes: [Outbox; 2],
    writer: GrainWriter,
    reader: GrainReader,
    counters: Arc<Counters>,
    now: Now,
    millis: u64,
    /// The indices that a reader who follows the replica's head has found whole.
    seen: Vec<u64>,
    _directories: [TempDomain; 2],
}

fn deliver(from: &mut Outbox, mut handle: impl FnMut(u32, &Record<'_>)) {
    while let Some((channel, record, len)) = from.records.front() {
        handle(channel, &record);
        from.records.consume(len);
    }
}

impl Link {
    fn new() -> Self {
        let directories = [TempDomain::new(), TempDomain::new()];
        let [here, there] = [0, 1].map(|at| Domain::open(directories[at].path()).unwrap());
        let flow = Definition::video(384, PIECES as u32, Rate::hz(50))
            .build()
            .unwrap();
        let (ring, registrar) = (
            WriterOptions::new().slots(5),
            CpuRegistrar::new(Transport::Stream, Hmem::Off),
        );
        let writer = here.grain_writer(&flow, &ring).unwrap();
        assert_eq!(writer.layout().grain_size, PIECE * PIECES as usize);
        let source = Source::new(
            here.reader(flow.id()).unwrap(),
            SendOptions::new(),
            &registrar,
        );
        let replica = Arc::new(there.writer(&flow, &ring).unwrap());
        let replica = Replica::new(replica, ReceiveOptions::new(), &registrar).unwrap();
        let mut link = Self {
            on_the_wire: VecDeque::new(),
            sending: Sending::new(Transport::Stream, 1),
            receiving: Receiving::new(&registrar.0),
            registrar,
            outboxes: Default::default(),
            writer,
            reader: there.grain_reader(flow.id()).unwrap(),
            counters: replica.counters.clone(),
            now: Now::read(),
            millis: 0,
            seen: Vec::new(),
            _directories: directories,
        };
        link.sending.conditions.max_piece = PIECE;
        link.sending.add(source.unwrap(), &mut link.outboxes[0]);
        link.receiving.add(replica, &mut link.outboxes[1]);
        link
    }

    /// Runs at this percentage of the flow's rate, and gives the number of whole grains seen.
    fn run(&mut self, millis: u64, percent: u64) -> u64 {
        let before = self.seen.len();
        for _ in 0..millis {
            if self.millis.is_multiple_of(PIECES) {
                let (index, size) = (self.millis / PIECES, self.writer.layout().grain_size);
                (self.writer.write(index, &pattern::bytes(size, 1, index))).unwrap();
                self.sending.channels.touch(self.writer.id());
            }
            self.step(false);
            (self.millis * percent / 100..(self.millis + 1) * percent / 100)
                .for_each(|_| self.step(true));
            self.millis += 1;
            self.now.instant += Duration::from_millis(1);
        }
        (self.seen.len() - before) as u64
    }

    fn step(&mut self, has_room: bool) {
        let [from_sender, from_receiver] = &mut self.outboxes;
        deliver(from_receiver, |channel, record| {
            self.sending
                .handle_record(channel, record, from_sender)
                .unwrap()
        });
        self.sending.advance(from_sender, self.now);
        if has_room && let Some(piece) = self.sending.next_piece(0, from_sender) {
            let (start, len) = (piece.source.address() as *const u8, piece.source.len());
            // SAFETY: the sender keeps a piece's bytes until it is sent.
            let bytes = unsafe { std::slice::from_raw_parts(start, len) }.to_vec();
            self.on_the_wire.push_back((piece, bytes));
            self.sending.handle_sent(&piece);
        }
        deliver(from_sender, |channel, record| {
            self.receiving.handle_record(channel, record).unwrap()
        });
        self.receiving.advance(from_receiver, self.now);
        while let Some((piece, bytes)) = self.on_the_wire.front()
            && let Some(target) = self.registrar.0.targets.get(piece.key)
        {
            // SAFETY: the source is a slice.
            unsafe { target.write(piece.address, Region::host(bytes.as_ptr(), bytes.len())) }
                .unwrap();
            self.receiving.handle_landed(piece.ticket).unwrap();
            self.on_the_wire.pop_front();
        }
        if let Some(head) = self
            .reader
            .head()
            .filter(|head| self.seen.last() != Some(head))
        {
            pattern::check(
                &self.reader.try_get(head).unwrap().to_vec().unwrap(),
                1,
                head,
            )
            .unwrap();
            self.seen.push(head);
        }
    }
}

#[test]
fn a_stall_of_several_rings_loses_nothing() {
    let mut link = Link::new();
    link.run(100, 300);
    link.run(900, 0);
    link.run(1000, 300);
    let status = link.counters.status();
    assert_eq!((status.state, status.lost), (FlowState::Flowing, 0));
    assert!(link.seen.iter().copied().eq(0..100));
}

#[test]
fn a_slow_link_sends_the_whole_grains_that_fit_and_counts_the_rest() {
    for percent in [4, 10, 20, 45, 80] {
        let mut link = Link::new();
        link.run(6000, percent);
        let (fit, seen) = (200 * percent / 100, link.run(4000, percent));
        assert!(seen * 10 >= fit * 8, "{seen} grains of {fit} at {percent}%");
        let status = link.counters.status();
        assert_eq!(status.state, FlowState::TooSlow, "at {percent}%");
        // Only the grains behind the one being sent are not counted yet.
        assert!(
            status.grains + status.lost + 2 * 100 / percent + 3 >= 500,
            "{status:?}"
        );

        link.run(3000, 200);
        assert_eq!(link.run(1000, 200), 50);
        let status = link.counters.status();
        assert_eq!(
            (status.state, status.grains + status.lost),
            (FlowState::Flowing, 700)
        );
    }
}

#[test]
fn a_link_that_has_hiccups_recovers_from_a_long_stall() {
    let mut link = Link::new();
    link.run(100, 300);
    link.run(1500, 0);
    for _ in 0..12 {
        link.run(150, 300);
        link.run(100, 0);
    }
    let status = link.counters.status();
    assert_eq!(status.state, FlowState::Flowing);
    assert!((50..=80).contains(&status.lost), "{status:?}");
}
