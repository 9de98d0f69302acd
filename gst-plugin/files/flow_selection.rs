//! Which flows are recorded.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use grainline::{Definition, Domain, Error, FlowId, Format, Interrupt, Media, PixelFormat};
use grainline_node::names;

use crate::progress::note;

/// How long after a group's first flow its others may appear.
const GROUP_TIMEOUT: Duration = Duration::from_secs(2);
const POLL: Duration = Duration::from_millis(20);

pub fn fits(flow: &Definition, with_video: bool) -> bool {
    match flow.media().format() {
        Format::Video => with_video,
        format => format == Format::Audio,
    }
}

fn has_key(flow: &Definition) -> bool {
    matches!(flow.media(), Media::Video { pixel_format, .. } if *pixel_format == PixelFormat::V210a)
}

pub fn members(domain: &Domain, group: &str) -> Result<Vec<Definition>> {
    let all = domain
        .flows()?
        .into_iter()
        .filter_map(|id| domain.definition(id).ok());
    let is_member = |hint: &String| hint.split(':').next() == Some(group);
    let mut members: Vec<_> = all
        .filter(|flow| flow.group_hints().iter().any(is_member))
        .collect();
    members.sort_by(|one, other| one.group_hints().cmp(other.group_hints()));
    Ok(members)
}

/// A group's flows. One that `is_new`, or has no media yet, gets a moment to have both video and audio.
fn whole_group(
    domain: &Domain,
    group: &str,
    is_new: bool,
    interrupt: &Interrupt,
) -> Result<Vec<Definition>> {
    let has_media = |flow: &Definition| {
        domain
            .reader(flow.id())
            .is_ok_and(|reader| reader.head().is_some())
    };
    let began = Instant::now();
    loop {
        let flows = members(domain, group)?;
        let has = |format| flows.iter().any(|flow| flow.media().format() == format);
        let is_whole =
            (has(Format::Video) && has(Format::Audio)) || (!is_new && flows.iter().any(has_media));
        if is_whole || began.elapsed() > GROUP_TIMEOUT || interrupt.sleep(POLL).is_err() {
            return Ok(flows);
        }
    }
}

/// Waits for the flows `ids`, or for a `group`'s. Video comes first.
pub fn find(
    domain: &Domain,
    ids: &[FlowId],
    group: Option<&str>,
    with_video: bool,
    interrupt: &Interrupt,
) -> Result<Vec<Definition>> {
    let mut has_waited = false;
    let mut flows = loop {
        // Those of other hosts come all at once, so that none is left out for being late.
        let members_anywhere = group.map(|group| names::members(domain, group));
        let wanted = [ids, &members_anywhere.unwrap_or_default()].concat();
        wanted.iter().for_each(|&id| domain.request(id));
        let _fetched: Vec<_> = wanted.iter().map(|&id| domain.reader(id)).collect();
        let awaited = match group {
            Some(group) if members(domain, group)?.is_empty() => format!("group {group:?}"),
            Some(group) => break whole_group(domain, group, has_waited, interrupt)?,
            None => match ids.iter().map(|&id| domain.definition(id)).collect() {
                Err(Error::NotFound { flow, .. }) => format!("flow {flow}"),
                found => break found?,
            },
        };
        if !std::mem::replace(&mut has_waited, true) {
            note(format_args!("waiting for {awaited} in {:?}", domain.path()));
        }
        interrupt
            .sleep(POLL)
            .with_context(|| format!("{awaited} never appeared, so nothing was recorded"))?;
    };
    for flow in flows.extract_if(.., |flow| !fits(flow, with_video)) {
        let reason = format!(
            "this kind of file cannot hold flow {} ({})",
            flow.id(),
            flow.media()
        );
        ensure!(group.is_some(), reason);
        note(format_args!("warning: {reason}; leaving it out"));
    }
    ensure!(!flows.is_empty(), "the group has nothing to record");
    for flow in flows.iter().filter(|flow| has_key(flow)) {
        note(format_args!(
            "warning: only the fill of flow {} is recorded; `grainline read` keeps its key too",
            flow.id()
        ));
    }
    flows.sort_by_key(|flow| flow.media().format() != Format::Video);
    Ok(flows)
}
