//! Text from peers and flow definitions, made safe to show.

/// Longest text kept from a peer, in characters.
const MAX_CHARS: usize = 512;

/// Spells out characters that would steer a terminal or forge a log line, and cuts long text.
pub(crate) fn printable(text: &str) -> String {
    grainline::raw::Printable(clip(text)).to_string()
}

/// The same JSON, safe for `curl` to print. JSON itself escapes only the controls below the space;
/// the others can stand nowhere but in a string.
pub(crate) fn printable_json(json: &str) -> String {
    let mut safe = String::with_capacity(json.len());
    for character in json.chars() {
        if character > ' ' && grainline::raw::acts_on_terminal(character) {
            safe += &format!("\\u{:04x}", u32::from(character));
        } else {
            safe.push(character);
        }
    }
    safe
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
    fn json_keeps_its_meaning_without_control_characters() {
        let json = "[\n\t\"é \u{7f}\u{9b}2J\u{202e}\"]";
        let safe = printable_json(json);
        assert_eq!(safe, "[\n\t\"é \\u007f\\u009b2J\\u202e\"]");
        let parse = |text| serde_json::from_str::<serde_json::Value>(text).unwrap();
        assert_eq!(parse(&safe), parse(json));
    }

    #[test]
    fn long_text_is_cut_between_characters() {
        assert_eq!(printable(&"é".repeat(10_000)), "é".repeat(MAX_CHARS));
    }
}
