//! Edits that mostly keep an input's structure, so that it gets past the syntax to the rules.

use std::ops::Range;

/// JSON values that are of the wrong type, out of range, or unsafe to print.
const VALUES: [&str; 18] = [
    "null",
    "true",
    "[]",
    "{}",
    "[[0]]",
    "\"\"",
    "\"../x\"",
    "\"a:b:c:d\"",
    "\"\\u001b[2J\\n\"",
    "\"\u{9b}\u{202e}é\"",
    "\"\\ud800\"",
    "-1",
    "-0.0",
    "0.5",
    "1e308",
    "1e999",
    "9007199254740993",
    "18446744073709551616",
];

/// One change to an input.
#[derive(Clone, Copy, Debug)]
pub struct Edit {
    kind: u8,
    place: usize,
    choice: usize,
}

impl Edit {
    /// Any number names an edit.
    pub fn numbered(number: u64) -> Self {
        Self {
            kind: number as u8 % 16,
            choice: usize::from((number >> 4) as u16),
            place: (number >> 20) as usize,
        }
    }

    /// Makes the change.
    pub fn apply(self, input: &mut Vec<u8>) {
        let at = self.place % (input.len() + 1);
        let stretch = at..input.len().min(at + 1 + self.choice % 32);
        let is_text = !input.contains(&0);
        let (range, bytes) = match self.kind {
            0 => (stretch, Vec::new()),
            1 => (at..at, input[stretch].repeat(1 + self.choice / 32 % 80)),
            2 => (at..input.len(), Vec::new()),
            3 | 4 => (at..at + 1, vec![self.choice as u8]),
            5..=10 if is_text => {
                let number = self.edge().to_string().into_bytes();
                (self.pick(&digit_runs(input)), number)
            }
            11..=13 if is_text => {
                let value = VALUES[self.choice % VALUES.len()];
                (self.pick(&json_scalars(input)), value.into())
            }
            _ if is_text => {
                let scalars = json_scalars(input);
                let other = scalars.get(self.choice % scalars.len().max(1));
                let other = other.map(|range| input[range.clone()].to_vec());
                (self.pick(&scalars), other.unwrap_or_default())
            }
            5..=7 if at < input.len() => (at..at + 1, vec![input[at] ^ 1 << (self.choice % 8)]),
            kind => {
                let len = 1 << (kind % 4);
                // Fields of shared memory are aligned, and those of messages are not.
                let at = if kind < 12 { at - at % len } else { at };
                (at..at + len, self.edge().to_le_bytes()[..len].to_vec())
            }
        };
        input.splice(range.start..range.end.min(input.len()), bytes);
    }

    /// A small number, or one beside a power of two at which integers and limits end.
    fn edge(self) -> u64 {
        const POWERS: [u32; 12] = [0, 1, 2, 7, 8, 12, 15, 16, 31, 32, 63, 64];
        let power = 1u128 << POWERS[self.choice / 3 % POWERS.len()];
        ((power + self.choice as u128 % 3) as u64).wrapping_sub(2)
    }

    fn pick(self, ranges: &[Range<usize>]) -> Range<usize> {
        let picked = ranges.get(self.place % ranges.len().max(1));
        picked.cloned().unwrap_or_default()
    }
}

fn digit_runs(text: &[u8]) -> Vec<Range<usize>> {
    let (mut runs, mut at) = (Vec::new(), 0);
    for run in text.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        if run[0].is_ascii_digit() {
            runs.push(at..at + run.len());
        }
        at += run.len();
    }
    runs
}

/// The strings, keys included, numbers and literals.
fn json_scalars(text: &[u8]) -> Vec<Range<usize>> {
    let is_bare = |byte: &u8| byte.is_ascii_alphanumeric() || b"+-.".contains(byte);
    let (mut scalars, mut at) = (Vec::new(), 0);
    while at < text.len() {
        let start = at;
        at += 1;
        if text[start] == b'"' {
            while text.get(at).is_some_and(|&byte| byte != b'"') {
                at += 1 + usize::from(text[at] == b'\\');
            }
            at = text.len().min(at + 1);
        } else if is_bare(&text[start]) {
            at += text[at..].iter().take_while(|byte| is_bare(byte)).count();
        } else {
            continue;
        }
        scalars.push(start..at);
    }
    scalars
}
