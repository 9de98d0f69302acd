//! What a rank knows of every rank's inputs. All ranks keep it, so any can tell a restarted root.

use std::num::NonZeroU32;

use grainline::{ChannelLayout, Definition};
use serde::{Deserialize, Serialize};

use super::MediaSpec;
use super::format::Format;
use crate::error::{Error, Result, printable, require};

/// The lines or channels of each input, by rank.
pub(super) type Rows = Vec<Vec<usize>>;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct InputTable {
    pub format: Option<Format>,
    /// The channel mask of the first input that names its loudspeakers.
    speakers: Option<u64>,
    /// `None` for a rank that has not been heard of, and for an input that has not been seen.
    rows: Vec<Option<Vec<Option<NonZeroU32>>>>,
}

impl InputTable {
    /// Knows only how many inputs `rank` has.
    pub fn new(size: usize, rank: usize, inputs: usize) -> Self {
        let rows = (0..size).map(|other| (other == rank).then(|| vec![None; inputs]));
        Self {
            format: None,
            speakers: None,
            rows: rows.collect(),
        }
    }

    /// Also knows one of those inputs.
    pub fn with_input(mut self, input: usize, definition: &Definition) -> Result<Self> {
        let (format, rows) = Format::of(definition)?;
        (self.rows.iter_mut().flatten()).for_each(|own| own[input] = NonZeroU32::new(rows));
        self.format = Some(format);
        self.speakers = definition.channel_layout().map(ChannelLayout::mask);
        Ok(self)
    }

    /// What both tables know, if that makes an exchange. Where they differ on a rank's inputs,
    /// `other` wins if it `is_newer` for that rank.
    pub fn merged(
        &self,
        other: &Self,
        is_newer: impl Fn(usize) -> bool,
        spec: &MediaSpec,
    ) -> Result<Self> {
        let formats = other.format.as_ref().zip(self.format.as_ref());
        if let Some(difference) = formats.and_then(|(theirs, ours)| theirs.difference(ours)) {
            let text = format_args!("an input differs from the others: {difference}");
            return Err(Error::Invalid(printable(text)));
        }
        let mut merged = self.clone();
        merged.format = merged.format.or_else(|| other.format.clone());
        merged.speakers = self.speakers.or(other.speakers);
        for (rank, (ours, theirs)) in merged.rows.iter_mut().zip(&other.rows).enumerate() {
            let mut older = theirs.clone();
            if theirs.is_some() && (ours.is_none() || is_newer(rank)) {
                std::mem::swap(ours, &mut older);
            }
            if let Some((newer, older)) = ours.as_mut().zip(older)
                && newer.len() == older.len()
            {
                (newer.iter_mut().zip(older)).for_each(|(newer, older)| *newer = newer.or(older));
            }
        }
        let may_have_input =
            |rank: &Option<Vec<_>>| rank.as_ref().is_none_or(|all| !all.is_empty());
        require!(
            merged.rows.iter().any(may_have_input),
            "no rank has an input"
        );
        if let Some((format, rows)) = merged.format.as_ref().zip(merged.rows()) {
            spec.live(format, &rows)?.validate(rows.len())?;
        }
        Ok(merged)
    }

    pub fn unknown_ranks(&self) -> Vec<usize> {
        Vec::from_iter((0..self.rows.len()).filter(|&rank| self.rows[rank].is_none()))
    }

    /// `None` until every rank and some input are known. An input that has not been seen is taken
    /// to be as large as the first that has.
    pub fn rows(&self) -> Option<Rows> {
        let usual = *self.rows.iter().flatten().flatten().flatten().next()?;
        let or_usual = |rows: &Option<NonZeroU32>| rows.unwrap_or(usual).get() as usize;
        let of_rank =
            |inputs: &Option<Vec<_>>| Some(inputs.as_ref()?.iter().map(or_usual).collect());
        self.rows.iter().map(of_rank).collect()
    }

    pub fn speakers(&self) -> Option<ChannelLayout> {
        self.speakers.and_then(ChannelLayout::from_mask)
    }
}
