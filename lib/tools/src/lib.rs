//! Moved to `grainline_media`.

pub use grainline_media::units as text;
