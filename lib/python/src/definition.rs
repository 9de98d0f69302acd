//! Building and checking definitions, which cross into Python as text.

use grainline::{Definition, DefinitionBuilder, FlowId, Media};
use pyo3::prelude::*;
use pyo3::types::PyDict;

use crate::error::{Outcome, invalid};

/// Applies one of the keyword arguments of the package's `Definition` constructors.
fn apply(builder: DefinitionBuilder, name: &str, value: String) -> Outcome<DefinitionBuilder> {
    let number = |text: &str| {
        (text.parse()).map_err(|_| invalid(format!("{value:?} is out of range for `{name}`")))
    };
    Ok(match name {
        "id" => builder.id(value.parse()?),
        "label" => builder.label(value),
        "description" => builder.description(value),
        "group_hint" => builder.group_hint(value),
        "pixel_format" => builder.pixel_format(value.parse()?),
        "interlace" => builder.interlace(value.parse()?),
        "colorspace" => builder.colorspace(value),
        "range" => builder.range(value.parse()?),
        "transfer" => builder.transfer(value.parse()?),
        "pixel_aspect" => {
            let (width, height) = value.split_once('/').unwrap_or((&value, "1"));
            builder.pixel_aspect(number(width)?, number(height)?)
        }
        "bit_depth" => builder.bit_depth(number(&value)?),
        "channel_layout" => builder.channel_layout(value.parse()?),
        _ => return Err(invalid(format!("a definition has no `{name}`"))),
    })
}

/// `sizes` are the width and height, the channels, or the largest grain.
#[pyfunction]
pub(crate) fn build_definition(
    kind: &str,
    sizes: Vec<u32>,
    rate: &str,
    settings: Vec<(String, String)>,
) -> Outcome<String> {
    let rate = rate.parse()?;
    let mut builder = match (kind, &sizes[..]) {
        ("video", &[width, height]) => Definition::video(width, height, rate),
        ("audio", &[channels]) => Definition::audio(channels, rate),
        ("opaque", &[max_size]) => Definition::opaque(max_size as usize, rate),
        _ => Definition::ancillary(rate),
    };
    for (name, value) in settings {
        builder = apply(builder, &name, value)?;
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
        let (width, height) = definition.pixel_aspect();
        fields.set_item("pixel_aspect", format!("{width}/{height}"))?;
    }
    if let Some(colorimetry) = definition.colorimetry() {
        fields.set_item("colorimetry", colorimetry.to_string())?;
        fields.set_item("range", colorimetry.range().to_string())?;
        fields.set_item("transfer", colorimetry.transfer().to_string())?;
    }
    if let Some(layout) = definition.channel_layout() {
        fields.set_item("channel_layout", layout.to_string())?;
    }
    Ok(fields)
}

#[pyfunction]
pub(crate) fn flow_id_from_name(name: &str) -> String {
    FlowId::from_name(name).to_string()
}
