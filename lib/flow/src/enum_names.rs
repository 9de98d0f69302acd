//! Printing and parsing the names of an enumeration's values.

use std::fmt::Display;

use crate::error::quoted;

/// Gives an enumeration `Display` and, if a visibility comes first, a list `ALL` of its values.
macro_rules! enum_names {
    ($visibility:vis ALL, $type:ident: $($value:ident = $name:literal),*) => {
        impl $type {
            /// Every value.
            $visibility const ALL: [Self; [$($name),*].len()] = [$(Self::$value),*];
        }

        enum_names! { $type: $($value = $name),* }
    };
    ($type:ident: $($value:ident = $name:literal),*) => {
        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$value => $name),* })
            }
        }
    };
}

pub(crate) use enum_names;

/// The one of `all` that prints as `text`, or a reason that lists them.
pub(crate) fn parse<T: Copy + Display>(text: &str, all: &[T], what: &str) -> Result<T, String> {
    let names = Vec::from_iter(all.iter().map(T::to_string));
    let found = names.iter().position(|name| name == text);
    (found.map(|position| all[position]))
        .ok_or_else(|| format!("{} is not {what}; use {}", quoted(text), names.join(", ")))
}
