//! Pixels of every video type: drawing colour bars and black, and reading a frame as R'G'B'.

mod bars;
mod packing;
mod raster;

pub(crate) use bars::Bars;
pub(crate) use raster::Raster;
