//! The files of the page.

macro_rules! embed {
    ($($name:literal)*) => {
        &[$(($name, include_str!(concat!("../page/", $name)))),*]
    };
}

const FILES: &[(&str, &str)] = embed! {
    "index.html" "icon.svg"
    "base.css" "flow.css" "hosts.css" "monitor.css" "routing.css" "wall.css"
    "api.js" "condition.js" "dom.js" "flow.js" "hosts.js" "main.js" "matrix.js" "meters.js"
    "monitor.js" "plot.js" "previews.js" "routing.js" "take.js" "units.js" "wall.js"
};

/// The media type and the text of the file at a URL's path.
pub(crate) fn find(path: &str) -> Option<(&'static str, &'static str)> {
    let wanted = match path.strip_prefix('/')? {
        "" => "index.html",
        name => name,
    };
    let (name, text) = FILES.iter().find(|(name, _)| *name == wanted)?;
    let media_type = match name.rsplit_once('.')?.1 {
        "html" => "text/html; charset=utf-8",
        "css" => "text/css; charset=utf-8",
        "js" => "text/javascript; charset=utf-8",
        _ => "image/svg+xml",
    };
    Some((media_type, text))
}
