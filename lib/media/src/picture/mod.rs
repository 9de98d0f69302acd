//! Pixels of every video type: drawing colour bars, and reading a frame as R'G'B'.

mod bars;
mod colour;
mod packing;
mod raster;

pub(crate) use bars::Bars;
pub(crate) use raster::Raster;
