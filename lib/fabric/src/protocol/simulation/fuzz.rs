//! A peer is input: whatever records it sends, an end refuses them or stays within its rings.
//!
//! An input starts with three bytes: the end that hears it, the world's seed, and how long the
//! link has run. The rest is a message, in place of what the peer was about to send.

use grainline_property::{Target, assert_printable};

use super::{ACTORS, RECORDS_BACK, RECORDS_OUT, Seen, World};
use crate::protocol::record::Queue;
use crate::protocol::{MAX_MESSAGE, Outbox, Record};
use crate::{End, Event, Transport};

/// The link's control records.
pub const LINK: Target = Target { seeds, check };

/// The longest run, in rounds of all actors.
const AGES: u8 = 16;

fn world(seed: u8, age: u8) -> World {
    let mut world = World::new((seed % 8).into(), Seen::default());
    for step in 0..usize::from(age % AGES) * ACTORS {
        world.act(step % ACTORS);
    }
    // Both ends get something to say.
    for actor in (0..3 * ACTORS).map(|step| step % ACTORS) {
        if ![RECORDS_OUT, RECORDS_BACK].contains(&actor) {
            world.act(actor);
        }
    }
    world
}

fn seeds() -> Vec<Vec<u8>> {
    let both_ends = |age: u8| {
        let link = &world(age, age).link;
        let message = |end, from: &Outbox| [&[end, age, age], from.records.batch()].concat();
        [
            message(0, &link.from_sender),
            message(1, &link.from_receiver),
        ]
    };
    let mut seeds: Vec<_> = (0..AGES).flat_map(both_ends).collect();
    // What an undisturbed link seldom says.
    let index = 1001;
    let rare = [
        (0, Record::Abandon { index, lost: true }),
        (0, Record::End(End::Failed("no".into()))),
        (
            1,
            Record::Progress {
                delivered: index,
                released: index,
            },
        ),
        (1, Record::Close),
    ];
    seeds.extend(rare.map(|(end, record)| [&[end, 0, 3], &encoded(1, &record)[..]].concat()));
    seeds
}

fn encoded(channel: u32, record: &Record<'_>) -> Vec<u8> {
    let mut queue = Queue::default();
    queue.push(channel, record);
    queue.batch().into()
}

fn check(input: &[u8]) -> bool {
    let Some((&[end, seed, age], message)) = input.split_first_chunk() else {
        return false;
    };
    let mut message = &message[..message.len().min(MAX_MESSAGE)];
    let mut world = world(seed, age);
    while !message.is_empty() {
        let Ok((channel, record)) = Record::split_from(&mut message) else {
            return false;
        };
        assert!(
            Record::split_from(&mut &encoded(channel, &record)[..])
                == Ok((channel, record.clone()))
        );
        let link = &mut world.link;
        let handled = match record {
            Record::Heartbeat { .. }
            | Record::Settings { .. }
            | Record::Load { .. }
            | Record::Goodbye
            | Record::Unknown => Ok(()),
            _ if end % 2 == 1 => {
                link.sending
                    .handle_record(channel, &record, &mut link.from_sender)
            }
            Record::Wrote { ticket, .. } => {
                // The simulated lanes may have landed it already.
                let _ = link.receiving.handle_landed(ticket);
                link.receiving.handle_record(channel, &record)
            }
            _ => link.receiving.handle_record(channel, &record),
        };
        if handled.is_err() {
            return false;
        }
        react(&mut world);
    }
    true
}

/// The network stands still, since it would write to any address that a credit names.
fn react(world: &mut World) {
    world.video.step(&mut world.random);
    world.audio.step(&mut world.random);
    let (link, now) = (&mut world.link, world.now);
    link.receiving.advance(&mut link.from_receiver, now);
    for source in &world.sources {
        link.sending.channels.touch(source.id());
    }
    link.sending.advance(&mut link.from_sender, now);
    let source = world.sources[0].clone().into_grains().unwrap();
    while let Some(piece) = link.sending.next_piece(0, &mut link.from_sender) {
        let is_in = |slot| {
            let payload = source.payload_region(slot).unwrap();
            let offset = piece.source.address().checked_sub(payload.address());
            offset.is_some_and(|offset| offset as usize + piece.source.len() <= payload.len())
        };
        let is_copy = world.registrars[0].refuses_rings
            || world.registrars[0].capabilities.transport == Transport::Stream;
        assert!(is_copy || (0..source.layout().slots).any(is_in));
        link.sending.handle_sent(&piece);
    }
    for outbox in [&mut link.from_sender, &mut link.from_receiver] {
        assert!(outbox.records.len() < 1 << 20);
        while let Some((_, _, len)) = outbox.records.front() {
            outbox.records.consume(len);
        }
        assert!(outbox.records.is_empty());
        for event in outbox.events.drain(..) {
            if let Event::Ended {
                reason: End::Failed(why) | End::Refused(why),
                ..
            } = event
            {
                assert_printable(&format!(": {why}"));
            }
        }
    }
}

#[test]
fn records_keep_their_invariants() {
    LINK.test(400);
}
