//! Printing and parsing the names of an enumeration's values.

use crate::error::quoted;

pub(crate) trait Named: Copy {
    fn name(self) -> &'static str;
}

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
        impl $crate::enum_names::Named for $type {
            fn name(self) -> &'static str {
                match self { $(Self::$value => $name),* }
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad($crate::enum_names::Named::name(*self))
            }
        }
    };
}

pub(crate) use enum_names;

/// The one of `all` that prints as `text`, or a reason that lists them.
pub(crate) fn parse<T: Named>(text: &str, all: &[T], what: &str) -> Result<T, String> {
    let found = all.iter().copied().find(|value| value.name() == text);
    found.ok_or_else(|| {
        let names = Vec::from_iter(all.iter().map(|value| value.name()));
        format!("{} is not {what}; use {}", quoted(text), names.join(", "))
    })
}
