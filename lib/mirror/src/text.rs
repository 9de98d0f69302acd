//! Text from peers and flow definitions, made safe to show.

/// Longest text kept from a peer, in characters.
const MAX_CHARS: usize = 512;

/// Spells out characters that would steer a terminal or forge a log line, and cuts long text.
pub(crate) fn printable(text: &str) -> String {
    grainline::raw::Printable(clip(text)).to_string()
}

/// The start of `text`, short enough to keep and to send for every flow.
pub(crate) fn clip(text: &str) -> &str {
    text.char_indices()
        .nth(MAX_CHARS)
        .map_or(text, |(end, _)| &text[..end])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_spelled_out() {
        assert_eq!(printable("a\x1b[2J\nb\u{202e}é"), r"a\u{1b}[2J\nb\u{202e}é");
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(printable(&"é".repeat(10_000)), "é".repeat(MAX_CHARS));
    }
}
