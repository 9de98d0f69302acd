//! Pixels of every video type: drawing colour bars and black, and reading a frame as R'G'B'.

mod bars;
mod packing;
mod raster;
mod thumbnail;

pub(crate) use bars::Bars;
pub(crate) use raster::Raster;
pub use thumbnail::Thumbnail;
