//! File formats that people take for raw media. Their bytes would go to air as noise, and raw
//! bytes under their names would open in no player.

use std::path::Path;

/// The bytes at the start of a file that hold every signature.
pub(super) const HEAD: usize = 16;

/// An offset and the bytes there. None is shorter than four bytes, which raw media could match.
type Signature = (usize, &'static [u8]);

/// Each format's name, its extensions and its signatures.
const FORMATS: &[(&str, &str, &[Signature])] = &[
    ("WAV", "wav bwf rf64", &[(8, b"WAVE")]),
    ("Wave64", "w64", &[(0, b"riff.\x91")]),
    ("AIFF", "aif aiff aifc", &[(8, b"AIFF"), (8, b"AIFC")]),
    ("CAF", "caf", &[(0, b"caff")]),
    ("FLAC", "flac", &[(0, b"fLaC")]),
    ("Ogg", "ogg oga ogv opus", &[(0, b"OggS")]),
    ("MP3", "", &[(0, b"ID3\x03"), (0, b"ID3\x04")]),
    ("MP3", "mp3", &[]),
    ("AAC", "aac", &[]),
    ("AC-3", "ac3 eac3", &[]),
    (
        "QuickTime",
        "mov qt",
        &[(4, b"ftypqt"), (4, b"moov"), (4, b"mdat"), (4, b"wide")],
    ),
    ("MP4", "mp4 m4v m4a", &[(4, b"ftyp")]),
    ("Matroska", "mkv mka webm", &[(0, b"\x1a\x45\xdf\xa3")]),
    ("AVI", "avi", &[(8, b"AVI ")]),
    ("MXF", "mxf", &[(0, b"\x06\x0e\x2b\x34")]),
    ("FLV", "flv", &[(0, b"FLV\x01")]),
    ("YUV4MPEG", "y4m", &[(0, b"YUV4MPEG")]),
    ("MPEG", "ts m2ts mts mpg mpeg m2v vob", &[]),
    ("H.264 or H.265", "h264 264 h265 265 hevc", &[]),
    ("PNG", "png", &[(0, b"\x89PNG")]),
    (
        "JPEG",
        "jpg jpeg",
        &[(6, b"JFIF"), (6, b"Exif"), (0, b"\xff\xd8\xff\xdb")],
    ),
    ("GIF", "gif", &[(0, b"GIF8")]),
    ("WebP", "webp", &[(8, b"WEBP")]),
    ("TIFF", "tif tiff", &[]),
    ("BMP", "bmp", &[]),
];

/// The format that a file's name promises.
pub(crate) fn by_name(path: &Path) -> Option<&'static str> {
    named(path).map(|(name, ..)| *name)
}

/// The format of a file that starts with `head`. Its name counts only for formats that have no
/// signature, so raw media plays whatever else it is called.
pub(super) fn by_content(path: &Path, head: &[u8]) -> Option<&'static str> {
    let is_there = |&(at, bytes): &Signature| head.get(at..at + bytes.len()) == Some(bytes);
    let signed = FORMATS
        .iter()
        .find(|(.., signatures)| signatures.iter().any(is_there));
    let format = signed.or(named(path).filter(|(.., signatures)| signatures.is_empty()));
    format.map(|(name, ..)| *name)
}

fn named(path: &Path) -> Option<&'static (&'static str, &'static str, &'static [Signature])> {
    let extension = path.extension()?;
    FORMATS.iter().find(|(_, extensions, _)| {
        let mut extensions = extensions.split_whitespace();
        extensions.any(|known| extension.eq_ignore_ascii_case(known))
    })
}
