//! Seeds and edits for libFuzzer.

use std::path::Path;
use std::sync::OnceLock;

use grainline::{Definition, Domain, Rate, WriterOptions};
use grainline_property::{Edit, Target};
use grainline_test_support::TempDomain;

/// Writes the target's seeds into the folder that `GRAINLINE_FUZZ_SEEDS` names, if it names one.
pub fn prepare(target: &Target) {
    keep_inotify_open();
    if let Some(folder) = std::env::var_os("GRAINLINE_FUZZ_SEEDS") {
        for (number, seed) in (target.seeds)().iter().enumerate() {
            std::fs::write(Path::new(&folder).join(format!("seed-{number}")), seed).unwrap();
        }
    }
}

/// Writers share an inotify instance, which takes milliseconds to close. A domain keeps it open.
fn keep_inotify_open() {
    // A forgotten one would be a leak to the sanitizer.
    static DOMAIN: OnceLock<Domain> = OnceLock::new();
    let directory = TempDomain::new();
    let domain = DOMAIN.get_or_init(|| Domain::open(&directory).unwrap());
    let definition = Definition::ancillary(Rate::hz(1)).build().unwrap();
    domain.writer(&definition, &WriterOptions::new()).unwrap();
}

/// Takes turns between libFuzzer's edits and ours, which know JSON and the edges of integers.
pub fn mutate(buffer: &mut [u8], len: usize, max_len: usize, seed: u32) -> usize {
    if seed.is_multiple_of(2) {
        return libfuzzer_sys::fuzzer_mutate(buffer, len, max_len);
    }
    let mut input = buffer[..len].to_vec();
    let spread = u64::from(seed).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    Edit::numbered(spread ^ spread >> 32).apply(&mut input);
    input.truncate(max_len);
    buffer[..input.len()].copy_from_slice(&input);
    input.len()
}
