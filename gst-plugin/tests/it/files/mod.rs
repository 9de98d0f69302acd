//! `grainline play` and `grainline record`, with FFmpeg to make the clips and judge the recordings.

mod ffmpeg;
mod formats;
mod play;
mod record;
