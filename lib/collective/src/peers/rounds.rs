//! Rounds in which every rank gives the others a small value, to set things up together.

use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Peers;
use super::links::Links;
use super::message::Message;
use super::rank_file::VALUE_BYTES;
use crate::error::{Error, Result, printable};
use crate::stop_cause::StopCause;

/// What all ranks count in step. It stays locked through all the rounds of one piece of setting up.
#[derive(Default)]
pub(crate) struct Setup {
    rounds: u64,
    pub exchanges: u64,
    pub links: Links,
}

impl Setup {
    pub fn next_exchange(&mut self) -> u64 {
        self.exchanges += 1;
        self.exchanges - 1
    }
}

impl Peers {
    /// Gives every rank this rank's value, and returns everyone's by rank.
    ///
    /// If any rank brings an error in place of a value, the round fails on all of them, and the
    /// group can still be used.
    pub fn round<T>(&self, setup: &mut Setup, own: Result<T>) -> Result<Vec<T>>
    where
        T: Serialize + DeserializeOwned,
    {
        // Plain data always serialises; if not, the peers would report it as unreadable.
        let text = serde_json::to_string(&own.as_ref().map_err(printable)).unwrap_or_default();
        debug_assert!(text.len() < VALUE_BYTES);
        let texts = (self.collect(setup.rounds, text)).map_err(|error| self.fail(error));
        setup.rounds += 1;
        own?;
        let decode = |(rank, text): (usize, String)| {
            let value: Result<T, String> = serde_json::from_str(&text).map_err(|_| {
                let detail = "it has made another call, or runs another release".into();
                Error::Mismatch { rank, detail }
            })?;
            let reason = value.as_ref().err().map(printable).unwrap_or_default();
            value.map_err(|_| Error::Aborted { rank, reason })
        };
        texts?.into_iter().enumerate().map(decode).collect()
    }

    /// Gives back this rank's result if every rank has one, and otherwise fails on all of them.
    pub fn all_or_none<T>(&self, setup: &mut Setup, own: Result<T>) -> Result<T> {
        let mut kept = None;
        self.round(setup, own.map(|value| kept = Some(value)))?;
        Ok(kept.expect("a round fails if this rank brings an error"))
    }

    fn collect(&self, round: u64, text: String) -> Result<Vec<String>> {
        if let Some(cause) = self.local.own.cause.get() {
            return Err(cause.into());
        }
        self.local.own.set_value(round, &text);
        let (ranks, deadline) = (0..self.settings.size, self.settings.deadline());
        for rank in ranks.clone() {
            (self.remote(rank)).inspect(|peer| peer.send(Message::Round(text.clone())));
        }
        let fetch = |rank| match self.local.file(rank) {
            Some(file) => file.value(round),
            None => self.remote(rank)?.inbox.rounds.lock().pop_front(),
        };
        let mut texts = vec![None; ranks.len()];
        loop {
            // Causes are read first: a rank may give its value and leave at once.
            let causes: Vec<_> = ranks.clone().map(|rank| self.cause(rank, true)).collect();
            for (rank, text) in texts.iter_mut().enumerate() {
                *text = text.take().or_else(|| fetch(rank));
            }
            let late: Vec<_> = ranks.clone().filter(|&r| texts[r].is_none()).collect();
            if late.is_empty() {
                return Ok(texts.into_iter().flatten().collect());
            }
            if let Some(cause) = StopCause::first(late.iter().filter_map(|&rank| causes[rank])) {
                return Err(cause.into());
            }
            self.report_long_call();
            deadline.pause(late)?;
        }
    }

    /// Names a rank whose request differs from this one's.
    pub fn require_same(&self, requests: &[impl AsRef<str>]) -> Result<()> {
        let own = requests[self.settings.rank].as_ref();
        let Some(rank) = requests.iter().position(|other| other.as_ref() != own) else {
            return Ok(());
        };
        let theirs = printable(requests[rank].as_ref());
        let detail = format!("it asks for {theirs}; this rank for {own}");
        Err(Error::Mismatch { rank, detail })
    }
}
