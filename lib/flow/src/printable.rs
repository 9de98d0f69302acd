//! Other people's text, made safe to show.

use std::fmt::{self, Write};

/// Displays a value with everything escaped that a terminal would act on instead of showing.
///
/// Labels, paths and a peer's messages are other people's text, and may hold escape sequences.
#[derive(Debug, Clone, Copy)]
pub struct Printable<T>(pub T);

impl<T: fmt::Display> fmt::Display for Printable<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for character in self.0.to_string().chars() {
            if acts_on_terminal(character) {
                write!(f, "{}", character.escape_default())?;
            } else {
                f.write_char(character)?;
            }
        }
        Ok(())
    }
}

/// Control characters, line separators, and the marks that reorder text.
pub fn acts_on_terminal(character: char) -> bool {
    character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}
