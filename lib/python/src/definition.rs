//! Building and checking definitions, which cross into Python as text.

use grainline::{Definition, FlowId, Interlace, Media, Rate};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::{Outcome, invalid};

#[derive(FromPyObject)]
#[pyo3(from_item_all)]
pub(crate) struct Request {
    kind: String,
    /// Width and height, channels and bit depth, or the largest size.
    numbers: (u32, u32),
    rate: String,
    id: Option<String>,
    label: Option<String>,
    description: Option<String>,
    group_hint: Option<String>,
    /// Pixel format, interlace mode and colour space.
    picture: Option<(String, String, String)>,
}

#[pyfunction]
pub(crate) fn build_definition(request: Request) -> Outcome<String> {
    let (rate, (first, second)) = (request.rate.parse::<Rate>()?, request.numbers);
    let mut builder = match (request.kind.as_str(), request.picture) {
        (_, Some((pixel_format, interlace, colorspace))) => {
            let modes = [
                Interlace::Progressive,
                Interlace::TopFieldFirst,
                Interlace::BottomFieldFirst,
            ];
            let mode = modes
                .into_iter()
                .find(|mode| mode.to_string() == interlace)
                .ok_or_else(|| {
                    invalid(format!(
                        "{interlace:?} is none of progressive, interlaced_tff and interlaced_bff"
                    ))
                })?;
            Definition::video(first, second, rate)
                .pixel_format(pixel_format.parse()?)
                .interlace(mode)
                .colorspace(colorspace)
        }
        ("audio", _) => Definition::audio(first, rate).bit_depth(second),
        ("opaque", _) => Definition::opaque(first as usize, rate),
        _ => Definition::ancillary(rate),
    };
    if let Some(id) = request.id {
        builder = builder.id(id.parse()?);
    }
    if let Some(label) = request.label {
        builder = builder.label(label);
    }
    if let Some(description) = request.description {
        builder = builder.description(description);
    }
    if let Some(hint) = request.group_hint {
        builder = builder.group_hint(hint);
    }
    Ok(builder.build()?.json().into())
}

#[pyfunction]
pub(crate) fn describe_definition<'py>(
    py: Python<'py>,
    json: &[u8],
) -> Outcome<Bound<'py, PyDict>> {
    let (definition, fields) = (Definition::parse(json)?, PyDict::new(py));
    fields.set_item("json", definition.json())?;
    fields.set_item("id", definition.id().to_string())?;
    fields.set_item("label", definition.label())?;
    fields.set_item("group_hints", definition.group_hints())?;
    fields.set_item("media_type", definition.media().media_type())?;
    fields.set_item("rate", definition.rate().to_string())?;
    if let Media::Video {
        width,
        height,
        interlace,
        ..
    } = definition.media()
    {
        fields.set_item("width", width)?;
        fields.set_item("height", height)?;
        fields.set_item("interlace", interlace.to_string())?;
        fields.set_item("colorspace", definition.colorspace())?;
    }
    Ok(fields)
}

#[pyfunction]
pub(crate) fn flow_id_from_name(name: &str) -> String {
    FlowId::from_name(name).to_string()
}
