//! Definitions, options and the short names that users type.

use std::fmt::{Debug, Display};
use std::str::FromStr;
use std::time::Duration;

use grainline_property::{Target, assert_printable};
use grainline_test_support::TempDomain;

use super::ID;
use crate::{
    Address, Definition, Domain, FlowId, Interlace, Layout, Payload, PixelFormat, Rate,
    WriterOptions,
};

/// Larger rings are planned but not created, to keep each input quick.
const LARGEST_RING: usize = 1 << 18;
const HISTORY: Duration = Duration::from_millis(40);

/// Flow definitions.
pub const DEFINITION: Target = Target {
    seeds: || (definitions().iter().map(|one| one.json().into())).collect(),
    check: definition,
};

/// A writer's options, and a domain's `options.json`.
pub const OPTIONS: Target = Target {
    seeds: || {
        let texts = [
            r#"{"maxCommitBatchSizeHint":2,"maxSyncBatchSizeHint":4}"#,
            r#"{"grainline":{"historyNs":80000000,"keepOnRelease":false,"exclusive":true}}"#,
            r#"{"grainline":{"slots":3},"payloadLocation":"host","deviceIndex":-1}"#,
            r#"{"payload":{"location":"device","deviceIndex":1,"backend":"cuda-vmm"}}"#,
            r#"{"urn:x-mxl:option:history_duration/v1.0":100000000}"#,
        ];
        texts.map(Vec::from).into()
    },
    check: options,
};

/// Flow ids, rates, addresses, pixel formats and backends' names.
pub const NAMES: Target = Target {
    seeds: || {
        let address = Address::new("/dev/shm/studio 1", [ID, ID]).to_string();
        let texts = [&address, &ID.to_string(), "30000/1001", "12.5", "v210a"];
        texts.map(Vec::from).into()
    },
    check: |input| {
        let text = String::from_utf8_lossy(input);
        reprints::<FlowId>(&text)
            | reprints::<Rate>(&text)
            | reprints::<Address>(&text)
            | reprints::<PixelFormat>(&text)
            | reprints::<Payload>(&text)
    },
};

fn definitions() -> Vec<Definition> {
    let video = || Definition::video(96, 4, Rate::hz(25));
    let others = [
        video().interlace(Interlace::TopFieldFirst),
        Definition::audio(2, Rate::hz(48_000)),
        Definition::ancillary(Rate::new(30_000, 1001).unwrap()),
        Definition::opaque(100, Rate::hz(50)),
    ];
    (PixelFormat::ALL.into_iter())
        .map(|format| video().pixel_format(format))
        .chain(others)
        .map(|builder| builder.id(ID).build().unwrap())
        .collect()
}

fn definition(input: &[u8]) -> bool {
    let Ok(definition) = Definition::parse(input).inspect_err(assert_printable) else {
        return false;
    };
    assert!(definition.json().as_bytes() == input || str::from_utf8(input).is_err());
    assert!(!definition.label().is_empty());
    let meaning = |one: &Definition| (*one.media(), one.rate(), one.group_hints().to_vec());
    let other = FlowId::from_name("other");
    let renamed = Definition::parse(definition.clone().with_id(other).json()).unwrap();
    assert_eq!(
        (renamed.id(), meaning(&renamed)),
        (other, meaning(&definition))
    );
    let directory = TempDomain::new();
    let domain = Domain::open(&directory).unwrap();
    create(&domain, &definition, &WriterOptions::new().history(HISTORY));
    true
}

fn options(input: &[u8]) -> bool {
    let directory = TempDomain::new();
    std::fs::write(directory.path().join("options.json"), input).unwrap();
    let domain = Domain::open(&directory).unwrap();
    let options = WriterOptions::from_json(input).inspect_err(assert_printable);
    let definitions = [
        Definition::opaque(100, Rate::hz(50)),
        Definition::audio(1, Rate::hz(8000)),
    ];
    for definition in definitions.map(|builder| builder.build().unwrap()) {
        if let Ok(options) = &options {
            create(&domain, &definition, options);
        }
    }
    options.is_ok()
}

/// A flow that can be planned fits the header's fields, and a reader finds it as it was planned.
fn create(domain: &Domain, definition: &Definition, options: &WriterOptions) {
    let plan = options.plan(definition, domain.history());
    let Ok(plan) = plan.inspect_err(assert_printable) else {
        return;
    };
    assert!(plan.commit_batch > 0 && plan.sync_batch > 0);
    let bytes = match plan.layout {
        Layout::Grains(ring) => {
            assert!(ring.slots >= 2 && (1..=u32::MAX as usize).contains(&ring.grain_size));
            assert_eq!(definition.grain_size(), Some(ring.grain_size));
            let planes = ring.byte_ranges(0..u16::MAX);
            assert_eq!(planes.last().unwrap().end, ring.grain_size);
            ring.slots as usize * (ring.grain_size + (16 << 10))
        }
        Layout::Samples(ring) => {
            assert!(ring.channels.checked_mul(ring.ring_len) >= Some(2));
            ring.byte_len()
        }
    };
    if bytes <= LARGEST_RING && plan.device_index.is_none() {
        let _writer = domain.writer(definition, options).unwrap();
        assert_eq!(*domain.reader(plan.id).unwrap().info(), plan);
        assert_eq!(
            domain.definition(plan.id).unwrap().json(),
            definition.json()
        );
    }
}

fn reprints<T: FromStr<Err: Display + Debug> + Display + PartialEq + Debug>(text: &str) -> bool {
    let parsed = text.parse::<T>().inspect_err(assert_printable);
    if let Ok(value) = &parsed {
        assert_eq!(value.to_string().parse::<T>().unwrap(), *value);
    }
    parsed.is_ok()
}

#[test]
fn definitions_keep_their_invariants() {
    DEFINITION.test(1000);
}

#[test]
fn options_keep_their_invariants() {
    OPTIONS.test(400);
}

#[test]
fn names_keep_their_invariants() {
    NAMES.test(2000);
}
