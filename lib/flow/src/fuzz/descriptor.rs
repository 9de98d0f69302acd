//! A device flow's `payload.json`, as a reader meets it. No backend is loaded.

use std::fs;

use grainline_backend::HANDLE_LEN;
use grainline_property::{Target, assert_printable};
use grainline_test_support::TempDomain;

use super::ID;
use crate::{Definition, Domain, Error, Payload, Rate, WriterOptions};

/// Payload descriptors.
pub const DESCRIPTOR: Target = Target { seeds, check };

fn with_device_flow<T>(look: impl FnOnce(&Domain) -> T) -> T {
    let directory = TempDomain::new();
    let domain = Domain::open(&directory).unwrap();
    let definition = Definition::video(48, 2, Rate::hz(25)).id(ID).build();
    let options = WriterOptions::new()
        .slots(2)
        .payload(Payload::placeholder());
    let _writer = domain.writer(&definition.unwrap(), &options).unwrap();
    look(&domain)
}

fn seeds() -> Vec<Vec<u8>> {
    let read = |domain: &Domain| fs::read_to_string(domain.flow_path(ID).join("payload.json"));
    let placeholder = with_device_flow(read).unwrap();
    let with_uuid = placeholder.replacen('{', &format!(r#"{{"deviceUuid":"{ID}","#), 1);
    let [linear, vmm] =
        ["cuda-linear", "cuda-vmm"].map(|name| with_uuid.replace("placeholder", name));
    [placeholder, linear, vmm].map(Vec::from).into()
}

fn check(input: &[u8]) -> bool {
    with_device_flow(|domain| {
        let flow = domain.flow_path(ID);
        fs::write(flow.join("payload.json"), input).unwrap();
        fs::create_dir_all(flow.join("payload")).unwrap();
        for handle in ["payload/slot.0", "payload/slot.1"] {
            fs::write(flow.join(handle), [0; HANDLE_LEN]).unwrap();
        }
        match domain.grain_reader(ID) {
            Ok(reader) => {
                // The name goes into the file name of a library, so it must be a plain word.
                let name = reader.device_ring().unwrap().backend();
                assert!(Payload::named(name).is_ok(), "{name:?}");
                assert_eq!(reader.layout().grain_size, 256);
                true
            }
            Err(error) => {
                assert!(matches!(error, Error::Damaged { .. }), "{error:?}");
                assert_printable(&error);
                false
            }
        }
    })
}

#[test]
fn descriptors_keep_their_invariants() {
    DESCRIPTOR.test(400);
}
