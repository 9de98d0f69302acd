//! What a process holds, and whether that grows.

use crate::report::{Growth, Usage};

/// What may be gained without a leak: pools that grow to their high-water marks, and the like.
const ALLOWANCE: Usage = Usage {
    descriptors: 4,
    threads: 2,
    shared_mappings: 8,
    private_kib: 8 * 1024,
};

pub fn measure(process: u32) -> Option<Usage> {
    let read = |name| std::fs::read_to_string(format!("/proc/{process}/{name}")).ok();
    let status = read("status")?;
    let field = |name| -> Option<u64> {
        let value = status.lines().find_map(|line| line.strip_prefix(name))?;
        value.split_whitespace().next()?.parse().ok()
    };
    let is_shared = |line: &&str| {
        line.split(' ')
            .nth(1)
            .is_some_and(|mode| mode.ends_with('s'))
    };
    Some(Usage {
        descriptors: std::fs::read_dir(format!("/proc/{process}/fd"))
            .ok()?
            .count() as u64,
        threads: field("Threads:")?,
        shared_mappings: read("maps")?.lines().filter(is_shared).count() as u64,
        private_kib: field("RssAnon:")? + field("VmSwap:").unwrap_or(0),
    })
}

/// The most of each thing.
pub fn most(history: &[Usage]) -> Option<Usage> {
    history.iter().copied().reduce(|a, b| Usage {
        descriptors: a.descriptors.max(b.descriptors),
        threads: a.threads.max(b.threads),
        shared_mappings: a.shared_mappings.max(b.shared_mappings),
        private_kib: a.private_kib.max(b.private_kib),
    })
}

/// Sets the most in the first `early` entries of a history against its last.
pub fn growth(history: &[Usage], early: usize) -> Option<Growth> {
    Some(Growth {
        early: most(&history[..early])?,
        late: *history.last()?,
    })
}

pub fn leaks(Growth { early, late }: &Growth) -> Vec<String> {
    let amounts = |usage: &Usage| {
        [
            usage.descriptors,
            usage.threads,
            usage.shared_mappings,
            usage.private_kib,
        ]
    };
    let (early, late, allowance) = (amounts(early), amounts(late), amounts(&ALLOWANCE));
    let names = [
        "descriptors",
        "threads",
        "shared mappings",
        "KiB of private memory",
    ];
    (0..names.len())
        .filter(|&at| late[at] > early[at] + allowance[at])
        .map(|at| format!("from {} to {} {}", early[at], late[at], names[at]))
        .collect()
}
