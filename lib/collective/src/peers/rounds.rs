//! Rounds of small notes, in which ranks set things up together.

use std::sync::MutexGuard;

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::links::Links;
use super::settings::Settings;
use super::{Peers, card, wire};
use crate::cause::Cause;
use crate::deadline::Deadline;
use crate::error::{Error, Result, printable};
use crate::sync::lock;

/// What all ranks count in step while they set things up together.
pub(crate) struct Agenda {
    rounds: u64,
    pub exchanges: u64,
    pub links: Links,
}

impl Agenda {
    pub(super) fn new(settings: &Settings) -> Self {
        Self {
            rounds: 0,
            exchanges: 0,
            links: Links::new(settings),
        }
    }
}

impl Peers {
    /// Hold this through all the rounds of one piece of setting up.
    pub fn agenda(&self) -> MutexGuard<'_, Agenda> {
        lock(&self.agenda)
    }

    /// Gives every rank this rank's note, and ranks on other nodes a private one as well.
    /// Returns everyone's by rank.
    ///
    /// If any rank brings an error in place of a note, the round fails on all of them, and the
    /// group can still be used.
    pub fn round<N, P>(
        &self,
        agenda: &mut Agenda,
        own: Result<N>,
        private: impl Fn(usize) -> Option<P>,
    ) -> Result<Vec<(N, Option<P>)>>
    where
        N: Serialize + DeserializeOwned,
        P: Serialize + DeserializeOwned,
    {
        let note = encode(&own.as_ref().map_err(|error| printable(&error.to_string())));
        debug_assert!(note.len() <= card::NOTE_BYTES);
        let texts = self.trade(agenda.rounds, note, |rank| encode(&private(rank)));
        let texts = texts.inspect_err(|error| self.give_up(Cause::of_error(error, self.rank())));
        agenda.rounds += 1;
        own?;
        let decode = |(rank, (note, private)): (usize, (String, String))| {
            let garbled = |_| Error::Mismatch {
                rank,
                detail: "it runs another version of Grainline".into(),
            };
            let note: Result<N, String> = serde_json::from_str(&note).map_err(garbled)?;
            let note = note.map_err(|reason| Error::Aborted {
                rank,
                reason: printable(&reason),
            })?;
            Ok((note, serde_json::from_str(&private).map_err(garbled)?))
        };
        texts?.into_iter().enumerate().map(decode).collect()
    }

    fn trade(
        &self,
        round: u64,
        note: String,
        private: impl Fn(usize) -> String,
    ) -> Result<Vec<(String, String)>> {
        let size = self.topology.size();
        if let Some(cause) = self.fate(self.rank(), false) {
            return Err(cause.into());
        }
        self.node.own().post(round, &note);
        if let Some(mesh) = &self.mesh {
            for rank in (0..size).filter(|&rank| self.node.card(rank).is_none()) {
                mesh.send(
                    rank,
                    &wire::Message::Round {
                        note: note.clone(),
                        private: private(rank),
                    },
                );
            }
        }
        let fetch = |rank| match self.node.card(rank) {
            Some(card) => Some((card.note(round)?, "null".to_owned())),
            None => self.mesh.as_ref()?.take_round(rank),
        };
        let deadline = Deadline::after(self.settings.timeout, &self.settings.interrupt);
        let mut texts = vec![None; size];
        loop {
            // Fates are read before notes: a rank may post its note and leave at once.
            let fates: Vec<_> = (0..size)
                .map(|rank| {
                    Cause::first(self.fate(rank, true).into_iter().chain(self.dissent(rank)))
                })
                .collect();
            for (rank, text) in texts
                .iter_mut()
                .enumerate()
                .filter(|(_, text)| text.is_none())
            {
                *text = fetch(rank);
            }
            let late: Vec<_> = (0..size).filter(|&rank| texts[rank].is_none()).collect();
            if late.is_empty() {
                return Ok(texts.into_iter().flatten().collect());
            }
            if let Some(cause) = Cause::first(late.iter().filter_map(|&rank| fates[rank])) {
                return Err(cause.into());
            }
            deadline.nap(|| late)?;
        }
    }
}

/// Names a rank whose wish differs from this one's.
pub(crate) fn agree<'a>(
    own_rank: usize,
    wishes: impl Iterator<Item = &'a str> + Clone,
) -> Result<()> {
    let own = wishes.clone().nth(own_rank).unwrap_or_default();
    match wishes.enumerate().find(|(_, wish)| *wish != own) {
        Some((rank, theirs)) => Err(Error::Mismatch {
            rank,
            detail: format!("it asks for {}; this rank for {own}", printable(theirs)),
        }),
        None => Ok(()),
    }
}

fn encode(value: &impl Serialize) -> String {
    // Plain data always serialises; if not, the peers would report a garbled note.
    serde_json::to_string(value).unwrap_or_default()
}
