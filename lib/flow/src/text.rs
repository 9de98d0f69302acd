//! Other people's text: decoding it as it was saved, and making it safe to show.

use std::borrow::Cow;
use std::fmt;

/// The bytes are not text in an encoding that [`decode`] reads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum DecodeError {
    /// The byte at this offset breaks the rules of UTF-8.
    #[error("byte {0} is not UTF-8; save it as UTF-8")]
    NotUtf8(usize),
    /// A byte-order mark announces UTF-16, and the rest is not.
    #[error("it is not valid UTF-16; save it as UTF-8")]
    NotUtf16,
    /// It has a NUL character.
    #[error("it is binary, or UTF-16 without a byte-order mark; save it as UTF-8")]
    Nul,
}

/// Decodes a file as editors and shells save it: UTF-8, or UTF-16 after a byte-order mark. The mark
/// is dropped.
pub fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, DecodeError> {
    match encoding_rs::UTF_8.decode(bytes) {
        (text, _, _) if text.contains('\0') => Err(DecodeError::Nul),
        (text, _, false) => Ok(text),
        (_, encoding, true) if encoding != encoding_rs::UTF_8 => Err(DecodeError::NotUtf16),
        _ => Err(DecodeError::NotUtf8(
            encoding_rs::Encoding::utf8_valid_up_to(bytes),
        )),
    }
}

/// Displays a value with everything escaped that a terminal would act on instead of showing.
///
/// Labels, paths and a peer's messages may hold escape sequences, or line ends that forge a log line.
#[derive(Debug, Clone, Copy)]
pub struct Printable<T>(pub T);

impl<T: fmt::Display> fmt::Display for Printable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&escape(&self.0.to_string(), |c| {
            c.escape_default().to_string()
        }))
    }
}

/// The same JSON, safe to print. JSON itself escapes only the controls below the space; the others
/// can stand nowhere but in a string.
pub fn printable_json(json: &str) -> String {
    escape(json, |character| match character {
        ..' ' => character.to_string(),
        _ => format!("\\u{:04x}", u32::from(character)),
    })
}

fn escape(text: &str, spell: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match acts_on_terminal(character) {
            true => safe += &spell(character),
            false => safe.push(character),
        }
    }
    safe
}

/// Control characters, line separators, and the marks that reorder text.
pub fn acts_on_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// At most the first `characters` of `text`.
pub fn clip(text: &str, characters: usize) -> &str {
    let end = text.char_indices().nth(characters);
    end.map_or(text, |(end, _)| &text[..end])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_way_of_saving_gives_the_same_text() {
        let wide = |unit: fn(u16) -> [u8; 2]| "\u{feff}é一".encode_utf16().flat_map(unit).collect();
        let narrow = ["é一", "\u{feff}é一"].map(Vec::from);
        for bytes in [narrow, [wide(u16::to_le_bytes), wide(u16::to_be_bytes)]].concat() {
            assert_eq!(decode(&bytes).unwrap(), "é一");
        }
        assert_eq!(decode(b"caf\xe9"), Err(DecodeError::NotUtf8(3)));
        assert_eq!(decode(b"\xff\xfea\0b"), Err(DecodeError::NotUtf16));
        assert_eq!(decode(b"{\0}\0"), Err(DecodeError::Nul));
    }

    #[test]
    fn escape_sequences_are_shown_and_other_scripts_kept() {
        let shown = Printable("Caméra 一\x1b[2J\n\u{9b}\u{202e}").to_string();
        assert_eq!(shown, r"Caméra 一\u{1b}[2J\n\u{9b}\u{202e}");
        assert_eq!((clip("ééé", 2), clip("é", 2)), ("éé", "é"));
    }

    #[test]
    fn json_keeps_its_meaning_without_control_characters() {
        let safe = printable_json("[\n\t\"é \u{7f}\u{9b}2J\u{202e}\"]");
        assert_eq!(safe, "[\n\t\"é \\u007f\\u009b2J\\u202e\"]");
    }
}
