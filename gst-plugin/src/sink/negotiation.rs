//! The caps that the sink asks upstream for.
//!
//! `videoconvert` gives whatever colorimetry it is asked for, but it changes the range only along
//! with the matrix, and never maps tones. So the sink converts the range itself, and refuses the rest.

use grainline::{Definition, Range, WriterOptions};
use gst::prelude::*;

use super::settings::given_definition;
use crate::format;
use crate::messages::bad_format;
use crate::properties::text;

/// How many elements upstream a converter is looked for. A pipeline may hold a cycle.
const FURTHEST: usize = 64;

/// The caps that the sink takes, in groups of falling preference.
///
/// A converter upstream would rather pass NV12 through than make v210, and stock MXL readers could
/// not read the result. So a group is offered only to peers that can make nothing better.
pub(super) fn accepted_caps(sink: &gst::Element) -> Vec<gst::Caps> {
    let given = given_definition(sink).ok().flatten();
    let mut groups = match given.as_ref().and_then(|given| format::caps_of(given).ok()) {
        Some(caps) => format::with_key_first(&caps),
        None => vec![format::stock_caps(), format::further_caps()],
    };
    let cuda = (wants_cuda(sink) && crate::gst_cuda::library().is_some())
        .then(|| groups.iter().map(format::in_cuda_memory).collect());
    if let Some(given) = given {
        add_other_range(&mut groups, &given, sink);
    }
    cuda.into_iter().chain(groups).collect()
}

/// Adds the caps of a Y'CbCr `flow` in its other range: first if a converter's input has that, or else last.
fn add_other_range(
    groups: &mut Vec<gst::Caps>,
    flow: &Definition,
    sink: &gst::Element,
) -> Option<()> {
    let is_ycbcr = |caps: &gst::StructureRef| !format::is_rgb(caps);
    let own = flow
        .colorimetry()
        .filter(|_| groups[0].iter().all(is_ycbcr))?;
    let other = own.with_range(match own.range() {
        Range::Narrow => Range::Full,
        Range::Full => Range::Narrow,
    });
    let named = |name: &str| {
        let mut renamed = groups.clone();
        for caps in &mut renamed {
            caps.make_mut().set("colorimetry", name);
        }
        renamed
    };
    let mut before = Vec::new();
    if let Some((_, input)) = converter_before(&sink.static_pad("sink")?) {
        let colour = format::colorimetry_of(&input);
        if is_ycbcr(&input) && (colour.range(), colour.matrix()) == (other.range(), other.matrix())
        {
            // Under the input's own name, even a partly unknown colorimetry passes untouched.
            before = named(input.get("colorimetry").ok()?);
        }
    }
    let after = named(&format::colorimetry_name(other));
    *groups = [before, std::mem::take(groups), after].concat();
    Some(())
}

/// The nearest colour converter upstream of `pad`, and its input if that names a colorimetry.
fn converter_before(pad: &gst::Pad) -> Option<(gst::Element, gst::Structure)> {
    let before = |pad: &gst::Pad| {
        let mut input = None;
        pad.peer()?
            .forward(|pad| input.replace(pad.clone()).is_none());
        input
    };
    let converts = |element: &gst::Element| {
        element.has_property("gamma-mode")
            && element
                .metadata("klass")
                .is_some_and(|class| class.contains("Colorspace"))
    };
    let (converter, input) = std::iter::successors(before(pad), before)
        .take(FURTHEST)
        .find_map(|pad| Some((pad.parent_element().filter(converts)?, pad)))?;
    // While a converter negotiates, only its peer has the new caps.
    let caps = input.peer()?.current_caps()?;
    let caps = caps
        .structure(0)
        .filter(|caps| caps.has_field("colorimetry"))?;
    Some((converter, caps.to_owned()))
}

/// Fails if a converter has given `caps` their transfer function in name only.
pub(super) fn refuse_relabelling(
    pad: &gst::Pad,
    caps: &gst::Caps,
) -> Result<(), gst::ErrorMessage> {
    if let Some(((converter, input), output)) = converter_before(pad).zip(caps.structure(0))
        && let [from, to] = [&input, output].map(|caps| format::colorimetry_of(caps).transfer())
        && from != to
        && converter.property::<gst_video::VideoGammaMode>("gamma-mode")
            == gst_video::VideoGammaMode::None
    {
        return Err(bad_format(format_args!(
            "{} only relabels {from} as {to}; give flow-def the input's transfer_characteristic, or map the tones first",
            converter.name()
        )));
    }
    Ok(())
}

/// Whether `caps` are Y'CbCr in full range only because a converter upstream passes that on.
pub(super) fn could_be_narrow(pad: &gst::Pad, caps: &gst::Caps) -> bool {
    let ycbcr = caps.structure(0).filter(|caps| !format::is_rgb(caps));
    let Some(full) = ycbcr
        .map(format::colorimetry_of)
        .filter(|colour| colour.range() == Range::Full)
    else {
        return false;
    };
    let mut narrow = caps.copy();
    let name = format::colorimetry_name(full.with_range(Range::Narrow));
    narrow.make_mut().set("colorimetry", name);
    let offered = pad.peer_query_caps(None);
    !format::is_cuda(caps) && !offered.is_any() && offered.can_intersect(&narrow)
}

fn wants_cuda(sink: &gst::Element) -> bool {
    let payload = text(sink, "payload").or_else(|| {
        let options = WriterOptions::from_json(text(sink, "flow-options")?).ok()?;
        Some(options.chosen_payload().to_string())
    });
    payload.is_some_and(|name| name == "device" || name.starts_with("cuda"))
}
