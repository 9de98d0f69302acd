//! The invariants of what a peer on MXL's wire sends, for property tests and fuzzers.

use std::sync::LazyLock;

use grainline::{Definition, Domain, FlowInfo, Layout, Rate, WriterOptions};
use grainline_ofi::socket_address_bytes;
use grainline_property::{Target, assert_printable};
use grainline_test_support::TempDomain;
use zerocopy::IntoBytes;

use super::guard_messages::{COMMIT, Commit, Hello, Reply};
use super::remote_target::RemoteTarget;
use super::target_info::{BounceBuffer, Document, Extension, Mailbox, Remote, TargetInfo};
use super::wire::{HEADER, SAMPLES_HEADER};
use crate::Provider;

/// A target's description, and an initiator's check of it against a flow.
pub const TARGET_INFO: Target = Target {
    seeds: || {
        documents()
            .map(|one| TargetInfo(one).to_json().into())
            .collect()
    },
    check: target_info,
};

/// The guard's commits and hellos.
pub const GUARD: Target = Target {
    seeds: || {
        let (session, address, key) = (2, 0, KEY);
        let mut commit = Commit::new(Reply {
            session,
            address,
            key,
        });
        commit.set_name(b"name");
        [commit.as_bytes(), Hello::new(1, 2, 3).as_bytes()]
            .map(Vec::from)
            .into()
    },
    check: guard,
};

const KEY: u64 = 4_242_424_242;

static FLOWS: LazyLock<[FlowInfo; 2]> = LazyLock::new(|| {
    let directory = TempDomain::new();
    let domain = Domain::open(&directory).unwrap();
    let builders = [
        Definition::video(96, 4, Rate::hz(25)),
        Definition::audio(2, Rate::hz(8000)),
    ];
    builders.map(|builder| {
        let writer = domain.writer(&builder.build().unwrap(), &WriterOptions::new());
        *writer.unwrap().info()
    })
});

/// Host grains, device grains and samples, each from a stock target and from one of ours.
fn documents() -> impl Iterator<Item = Document> {
    let (header, entry_size) = (HEADER as u64, SAMPLES_HEADER as u64 + 800);
    let entries = BounceBuffer {
        entry_count: 2,
        entry_size,
    };
    let shapes = [
        (FLOWS[0], [header + 1024; 2], None),
        (FLOWS[0], [header, 1024], None),
        (FLOWS[1], [entry_size; 2], Some(entries)),
    ];
    shapes.into_iter().flat_map(|(flow, lens, bounce_buffer)| {
        let mailbox = Mailbox {
            base: 0,
            entries: 8,
            key: KEY,
            lanes: 2,
            stride: 2048,
        };
        let ours = Extension::new(5, flow.layout, Some(mailbox));
        [None, Some(ours)].map(|extension| {
            let (address_format, address) = socket_address_bytes(([127, 0, 0, 1], 9).into());
            Document {
                address_format,
                bounce_buffer,
                address: address.to_vec(),
                extension,
                id: 7,
                notify: None,
                provider: Some(Provider::Tcp),
                regions: lens
                    .map(|len| Remote {
                        address: 4096,
                        len,
                        key: KEY,
                    })
                    .into(),
            }
        })
    })
}

fn target_info(input: &[u8]) -> bool {
    let parsed = String::from_utf8_lossy(input).parse::<TargetInfo>();
    let Ok(info) = parsed.inspect_err(assert_printable) else {
        return false;
    };
    assert_eq!(info.to_json().parse::<TargetInfo>().unwrap(), info);
    for flow in &*FLOWS {
        for (&provider, guard) in Provider::ALL
            .iter()
            .flat_map(|one| [(one, false), (one, true)])
        {
            match RemoteTarget::new(&info, flow, provider, guard) {
                Ok(target) => assert_in_bounds(&target, &info.0.regions, flow),
                Err(error) => assert_printable(&error),
            }
        }
    }
    true
}

/// The first and last byte that an initiator would write lie in memory that the target named.
fn assert_in_bounds(target: &RemoteTarget, regions: &[Remote], flow: &FlowInfo) {
    let len = match flow.layout {
        Layout::Grains(layout) => HEADER + layout.grain_size,
        Layout::Samples(layout) => {
            assert!((1..=layout.max_window()).contains(&target.max_samples));
            SAMPLES_HEADER + target.max_samples * (layout.channels * layout.sample_size) as usize
        }
    };
    let slots = regions.chunks(1 + usize::from(target.split));
    assert_eq!(slots.len(), target.slots());
    for (slot, regions) in slots.enumerate() {
        for (address, key) in [0, len - 1].map(|offset| target.locate(slot, offset)) {
            let holds =
                |one: &Remote| one.key == key && address.wrapping_sub(one.address) < one.len;
            assert!(regions.iter().any(holds));
        }
    }
    assert!(target.mailbox.is_none_or(|mailbox| {
        mailbox.entries > 0 && mailbox.lanes > 0 && mailbox.stride as usize >= COMMIT
    }));
}

fn guard(input: &[u8]) -> bool {
    let commit = input.first_chunk().copied().and_then(Commit::decode);
    assert!(commit.is_none_or(|it| input.starts_with(it.as_bytes()) && input[64..].starts_with(it.name())));
    let hello = Hello::decode(input);
    assert!(hello.is_none_or(|hello| input.starts_with(hello.as_bytes())));
    commit.is_some() || hello.is_some()
}

#[test]
fn target_information_keeps_its_invariants() {
    TARGET_INFO.test(2000);
}

#[test]
fn commits_and_hellos_keep_their_invariants() {
    GUARD.test(1000);
}
