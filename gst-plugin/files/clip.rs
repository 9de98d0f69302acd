//! One file's streams as they play, fitted to the flows.

use std::time::{Duration, Instant};

use anyhow::Result;
use grainline::{Definition, DefinitionBuilder, Interrupt};

use crate::conversion;
use crate::decoding::{Contents, Decoder};
use crate::track::{Track, Wait};

/// Sound that starts before its picture, or ends after it, by less than this is a codec's padding.
pub const PADDING: f64 = 0.1;
/// Containers round audio timestamps, and some muxers are careless with them.
const AUDIO_TOLERANCE: f64 = 0.005;
/// How long what was decoded before an error may take to arrive.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(1);

pub struct Clip<'a> {
    pub contents: &'a Contents,
    decoder: Decoder,
    /// With the caps of its frames.
    pub video: Option<(Track, gst::Caps)>,
    /// One track of all the channels, or one for each.
    pub audio: Vec<Track>,
    /// The error at which decoding stopped.
    pub failure: Option<anyhow::Error>,
}

impl<'a> Clip<'a> {
    /// Starts decoding.
    pub fn open(
        contents: &'a Contents,
        video_flow: Option<&DefinitionBuilder>,
        audio_flow: Option<&Definition>,
    ) -> Result<Self> {
        let (mut video, mut video_chain) = (None, None);
        if let Some((stream, flow)) = contents.video.as_ref().zip(video_flow) {
            let ((chain, caps), track) = (conversion::video_chain(stream, flow)?, Track::video(2)?);
            video_chain = Some([chain, vec![track.element()]].concat());
            video = Some((track, caps));
        }
        let (mut audio, mut audio_chains) = (Vec::new(), Vec::new());
        let played = conversion::played(&contents.audio);
        for (stream, flow) in played.iter().zip(audio_flow.into_iter().cycle()) {
            let (chain, caps) = conversion::audio_chain(stream, played.len(), flow)?;
            let track = Track::audio(50, &caps, AUDIO_TOLERANCE)?;
            audio_chains.push([chain, vec![track.element()]].concat());
            audio.push(track);
        }
        let decoder = Decoder::new(&contents.path, video_chain, audio_chains)?;
        for track in video.iter_mut().map(|(track, _)| track).chain(&mut audio) {
            track.ignores_segments = decoder.ignores_segments;
        }
        decoder.pipeline.start(gst::State::Playing)?;
        Ok(Self {
            contents,
            decoder,
            video,
            audio,
            failure: None,
        })
    }

    /// Waits until any stream has media, however slow the disk. False if none will.
    pub fn has_more(&mut self, interrupt: &Interrupt) -> Result<bool> {
        let began = Instant::now();
        let mut timeout = Duration::ZERO;
        loop {
            if let Err(error) = self.decoder.pipeline.poll(timeout) {
                self.failure.get_or_insert(error);
            }
            let mut has_ended = true;
            for track in self
                .video
                .iter_mut()
                .map(|(track, _)| track)
                .chain(&mut self.audio)
            {
                if track.next_start(&mut |_| Ok(false))?.is_some() {
                    return Ok(true);
                }
                has_ended &= track.has_ended();
            }
            if has_ended
                || interrupt.is_raised()
                || (self.failure.is_some() && began.elapsed() > DRAIN_TIMEOUT)
            {
                return Ok(false);
            }
            timeout = Duration::from_millis(2);
        }
    }

    /// The time of the file at which it starts: its first frame's, or whole periods before that if
    /// the sound starts earlier.
    pub fn origin(&mut self, period: f64, wait: Wait) -> Result<f64> {
        let video = self.video.as_mut().map(|(track, _)| track.next_start(wait));
        let audio = self.audio.first_mut().map(|track| track.next_start(wait));
        Ok(
            match (video.transpose()?.flatten(), audio.transpose()?.flatten()) {
                (Some(video), Some(audio)) if video - audio > PADDING => {
                    video - ((video - audio) / period).ceil() * period
                }
                (video, audio) => video.or(audio).unwrap_or(0.0),
            },
        )
    }

    pub fn lacks_picture_at(&mut self, origin: f64, wait: Wait) -> Result<bool> {
        let first = self.video.as_mut().map(|(track, _)| track.next_start(wait));
        Ok(first
            .transpose()?
            .flatten()
            .is_none_or(|first| first > origin))
    }

    pub fn sound_reaches(&mut self, time: f64, wait: Wait) -> Result<bool> {
        self.audio
            .iter_mut()
            .try_fold(false, |any, track| Ok(track.reaches(time, wait)? || any))
    }

    /// Where the sound that has arrived ends.
    pub fn sound_end(&self) -> f64 {
        self.audio
            .iter()
            .filter_map(|track| track.end)
            .fold(f64::MIN, f64::max)
    }

    /// As [`Track::samples`], with all of a flow's `channels`.
    pub fn sound(
        &mut self,
        origin: f64,
        skipped: u64,
        count: u64,
        channels: usize,
        wait: Wait,
    ) -> Result<Vec<u8>> {
        if let [track] = &mut self.audio[..] {
            return Ok(track.samples(origin, skipped, count, wait)?.0);
        }
        let mut all = vec![[0; size_of::<f32>()]; count as usize * channels];
        for (channel, track) in self.audio.iter_mut().enumerate() {
            let (mono, _) = track.samples(origin, skipped, count, wait)?;
            for (frame, sample) in all
                .chunks_mut(channels)
                .zip(mono.as_chunks().0)
                .filter(|_| channel < channels)
            {
                frame[channel] = *sample;
            }
        }
        Ok(all.into_flattened())
    }
}
