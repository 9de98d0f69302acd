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

pub(super) struct Meeting {
    pub table: Table,
    /// By rank. Once concluded, `None` for this node's ranks.
    pub connections: Vec<Option<Connection>>,
    /// Stays open as the venue of the next epoch.
    pub listener: Arc<TcpListener>,
    rank: usize,
    /// The ranks that are not known to be ready.
    absent: Vec<usize>,
}

impl Meeting {
    pub fn new(
        rank: usize,
        table: Table,
        connections: Vec<Option<Connection>>,
        listener: TcpListener,
    ) -> Self {
        let mut meeting = Self {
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

    /// Says whether a partner spoke before the time was up.
    fn listen(&self) -> bool {
        let partners = self.connections[self.partners()].iter().flatten();
        await_input(partners.map(AsFd::as_fd), LOOK).contains(&true)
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
                    Ok(Some(Message::Out(cause))) => return Err(cause.into()),
                    Ok(Some(_)) | Err(_) => return Err(Kind::Lost.of(rank).into()),
                }
            }
        }
        Ok(())
    }

    /// Tells the others why this rank stops, and gives the likeliest first cause.
    pub fn give_up(&mut self, mut error: Error) -> Error {
        let begun = Instant::now();
        while matches!(error, Error::Rendezvous { .. }) && begun.elapsed() < VERDICT {
            self.listen();
            error = self.check().err().unwrap_or(error);
        }
        self.tell(&Message::Out(Cause::of_error(&error, self.rank)));
        error
    }

    /// Says that this rank is ready, and waits until all are.
    pub fn conclude(&mut self, deadline: &Deadline) -> Result<()> {
        if self.rank != 0 {
            self.tell(&Message::Ready);
        }
        let mut told = Vec::new();
        self.check()?;
        while !self.absent.is_empty() {
            deadline.check(|| self.absent.clone())?;
            if !self.listen() && self.rank == 0 && told != self.absent {
                told = self.absent.clone();
                self.tell(&Message::Absent(told.clone()));
            }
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
