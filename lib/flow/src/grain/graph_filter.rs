//! Running one captured graph on grain after grain.

use std::iter::{once, zip};

use super::committed::Grain;
use super::loan::GrainLoan;
use crate::definition::Definition;
use crate::error::{Error, Result};
use crate::info::GrainLayout;
use crate::payload::{Buffer, Device, Region, Stream};
use crate::shm::slot_state::FLAG_INVALID;

const WORD: usize = size_of::<u64>();

/// Lets a graph that was captured once read and write other slots at each launch.
///
/// The graph's kernels find the slots through words of device memory, as an
/// [indirect](crate::payload::Conversion::indirect) conversion does. Outside [`run`](Self::run) the
/// output's word is 0, so a stray launch changes no grain.
#[derive(Debug)]
pub struct GraphFilter {
    /// The output's word, then each input's.
    words: Buffer,
    /// In the same order.
    slicings: Vec<([u32; 4], u16)>,
    /// Keeps what the inputs' words point to mapped.
    sources: Vec<Grain>,
}

impl GraphFilter {
    /// For a graph on `device` that reads a grain of each of `inputs`, and fills one of `output`.
    pub fn new(device: Device, inputs: &[Definition], output: &Definition) -> Result<Self> {
        let words = device.alloc((1 + inputs.len()) * WORD)?;
        // SAFETY: the buffer is alive.
        unsafe { words.region().fill(0) }?;
        Ok(Self {
            words,
            slicings: Vec::from_iter(once(output).chain(inputs).map(|it| it.media().slicing())),
            sources: Vec::new(),
        })
    }

    /// The word that holds an input's address. It panics if there is no such input.
    pub fn input(&self, number: usize) -> Region {
        self.words.region().slice((1 + number) * WORD, WORD)
    }

    /// The word that holds the output's address.
    pub fn output(&self) -> Region {
        self.words.region().slice(0, WORD)
    }

    /// Fills `loan` from `sources`, without waiting: points the words at the slots, calls
    /// `launch` to put the graph on `stream`, and commits behind it.
    ///
    /// The result is flagged invalid if a source is, or is overwritten before the graph has ended.
    /// Give every call the same stream.
    pub fn run<E: From<Error>>(
        &mut self,
        stream: &Stream,
        mut loan: GrainLoan,
        sources: &[Grain],
        launch: impl FnOnce() -> Result<(), E>,
    ) -> Result<(), E> {
        let layouts = once(loan.layout()).chain(sources.iter().map(Grain::layout));
        let slicing = |layout: &GrainLayout| (layout.slice_sizes, layout.total_slices);
        let is_whole = |grain: &Grain| grain.is_complete() || grain.is_invalid();
        if !layouts.map(slicing).eq(self.slicings.iter().copied()) || !sources.iter().all(is_whole)
        {
            let (flow, count) = (loan.flow(), self.slicings.len() - 1);
            return Err(E::from(Error::argument(format!(
                "flow {flow}: the graph needs {count} whole grains, and the layouts that it was made for"
            ))));
        }
        if sources.iter().any(Grain::is_invalid) {
            loan.set_flags(FLAG_INVALID);
            return Ok(loan.commit_on(stream)?);
        }
        let point = |word: Region, slot: Option<Region>| {
            let address = slot.map_or(0, |slot| slot.address());
            // SAFETY: freeing the words waits for the device.
            unsafe { stream.store(word, address) }.map_err(Error::from)
        };
        for (number, grain) in zip(0.., sources) {
            point(self.input(number), Some(grain.region_on(stream.device())?))?;
        }
        point(self.output(), Some(loan.region_on(stream.device())?))?;
        let launched = launch();
        point(self.output(), None)?;
        sources.clone_into(&mut self.sources);
        if launched.is_err() {
            // The graph may be on the stream all the same, and the slot is not free until it ends.
            stream.synchronize().map_err(Error::from)?;
            return launched;
        }
        let slices = loan.layout().total_slices;
        Ok(loan.queue_commit(stream, slices, sources.into())?)
    }
}
