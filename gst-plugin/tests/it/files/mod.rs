//! `grainline play` and `grainline record`, with FFmpeg to make the clips and judge the recordings.

mod colour;
mod ffmpeg;
mod formats;
mod play;
mod record;
mod terminal;
