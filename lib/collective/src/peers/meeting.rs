//! From the table to the moment when every rank has joined.
//!
//! Until then the ranks cannot watch each other, but each has its connection to rank 0. So rank 0
//! hears of every failure and passes it on, and lets nobody start before all are ready.

use std::net::TcpListener;
use std::ops::Range;
use std::os::fd::AsFd;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::wire::{Connection, Message, Table, await_input};
use crate::cause::{Cause, Kind};
use crate::deadline::Deadline;
use crate::error::{Error, Result};

const LOOK: Duration = Duration::from_millis(20);
/// A rank that cannot be reached may have left because of another, which rank 0 is about to say.
const VERDICT: Duration = Duration::from_secs(1);
/// Ranks that wait say so this often, which tells them from the frozen one that they wait for.
const BEAT: Duration = Duration::from_millis(100);
const SILENCE: Duration = Duration::from_secs(1);

pub(super) struct Meeting {
    pub table: Table,
    /// By rank. Once concluded, `None` for this node's ranks.
    pub connections: Vec<Option<Connection>>,
    /// Stays open as the venue of the next epoch.
    pub listener: Arc<TcpListener>,
    rank: usize,
    /// The ranks that are not known to be ready.
    absent: Vec<usize>,
    /// By rank.
    heard: Vec<Instant>,
    /// `None` once this rank has said that it is ready.
    next_beat: Option<Instant>,
}

impl Meeting {
    pub fn new(
        rank: usize,
        table: Table,
        connections: Vec<Option<Connection>>,
        listener: TcpListener,
    ) -> Self {
        let now = Instant::now();
        let mut meeting = Self {
            heard: vec![now; connections.len()],
            next_beat: Some(now + BEAT),
            table,
            connections,
            listener: Arc::new(listener),
            rank,
            absent: Vec::new(),
        };
        meeting.absent = meeting.partners().collect();
        meeting
    }

    pub fn is_remote(&self, rank: usize) -> bool {
        self.table.seats[rank].host != self.table.seats[self.rank].host
    }

    /// Everyone else for rank 0, and rank 0 for everyone else.
    fn partners(&self) -> Range<usize> {
        match self.rank {
            0 => 1..self.connections.len(),
            _ => 0..1,
        }
    }

    fn tell(&mut self, message: &Message) {
        let partners = self.partners();
        for connection in self.connections[partners].iter_mut().flatten() {
            connection.send(message);
        }
    }

    /// Waits briefly for a partner to speak.
    fn listen(&self) {
        let partners = self.connections[self.partners()].iter().flatten();
        await_input(partners.map(AsFd::as_fd), LOOK);
    }

    /// The partners that are awaited and no longer say anything.
    fn silent(&self) -> Vec<usize> {
        let is_awaited = |rank: &usize| *rank == 0 || self.absent.contains(rank);
        let is_silent = |rank: &usize| self.heard[*rank].elapsed() > SILENCE;
        self.partners()
            .filter(is_awaited)
            .filter(is_silent)
            .collect()
    }

    /// Whom a timeout should name.
    fn suspects(&self) -> Vec<usize> {
        match self.silent() {
            silent if silent.is_empty() => self.absent.clone(),
            silent => silent,
        }
    }

    fn beat(&mut self) {
        let now = Instant::now();
        if !self.absent.is_empty() && self.next_beat.is_some_and(|due| due <= now) {
            self.next_beat = Some(now + BEAT);
            self.tell(&Message::Absent(self.suspects()));
        }
    }

    /// Fails if a rank has died or given up.
    pub fn check(&mut self) -> Result<()> {
        for rank in self.partners() {
            // What rank 0 says after `Ready` is for the mesh.
            while !self.absent.is_empty()
                && let Some(connection) = &mut self.connections[rank]
            {
                match connection.receive() {
                    Ok(None) => break,
                    Ok(Some(Message::Ready)) if rank == 0 => self.absent.clear(),
                    Ok(Some(Message::Ready)) => self.absent.retain(|&other| other != rank),
                    Ok(Some(Message::Absent(ranks))) if rank == 0 => self.absent = ranks,
                    Ok(Some(Message::Absent(_))) => {}
                    Ok(Some(Message::Out(cause))) => return Err(cause.into()),
                    Ok(Some(_)) | Err(_) => return Err(Kind::Lost.of(rank).into()),
                }
                self.heard[rank] = Instant::now();
            }
        }
        self.beat();
        Ok(())
    }

    /// Tells the others why this rank stops, and gives the likeliest first cause.
    pub fn give_up(&mut self, mut error: Error) -> Error {
        let begun = Instant::now();
        while matches!(error, Error::Rendezvous { .. }) && begun.elapsed() < VERDICT {
            self.listen();
            error = self.check().err().unwrap_or(error);
        }
        // The ranks that are late may only be waiting themselves.
        let is_overdue = matches!(error, Error::TimedOut { .. } | Error::Stalled { .. });
        if self.rank == 0 && is_overdue && !self.silent().is_empty() {
            let ranks = self.silent();
            error = Error::TimedOut { ranks };
        }
        self.tell(&Message::Out(Cause::of_error(&error, self.rank)));
        error
    }

    /// Says that this rank is ready, and waits until all are.
    pub fn conclude(&mut self, deadline: &Deadline) -> Result<()> {
        if self.rank != 0 {
            self.next_beat = None;
            self.tell(&Message::Ready);
        }
        self.check()?;
        while !self.absent.is_empty() {
            deadline.check(|| self.suspects())?;
            self.listen();
            self.check()?;
        }
        if self.rank == 0 {
            self.tell(&Message::Ready);
        }
        for rank in self.partners() {
            if !self.is_remote(rank) {
                self.connections[rank] = None;
            }
        }
        Ok(())
    }
}
