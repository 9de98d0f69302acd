//! The headers compile, and say what the library does.

use std::collections::BTreeSet;
use std::fs;
use std::process::{Command, Output};

use crate::c::{WARNINGS, succeed};
use crate::declarations::Declarations;
use crate::prefix;

fn headers() -> Vec<String> {
    let entries = fs::read_dir(prefix::installed().join("include/mxl")).unwrap();
    entries
        .map(|entry| entry.unwrap().file_name().into_string().unwrap())
        .collect()
}

fn include(header: &str) -> String {
    format!("#include <mxl/{header}>\n")
}

fn include_all() -> String {
    headers().iter().map(|header| include(header)).collect()
}

fn compile(compiler: &str, flags: &[&str], source: &str) -> Output {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, source).unwrap();
    let mut command = Command::new(compiler);
    command
        .arg("-I")
        .arg(prefix::installed().join("include"))
        .args(flags)
        .arg(file.path())
        .output()
        .unwrap()
}

#[track_caller]
fn assert_compiled(output: Output) -> String {
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

fn compare_with_headers(rust: &Declarations) -> Output {
    compile(
        "cc",
        &["-xc", "-std=c11", "-fsyntax-only"],
        &(include_all() + &rust.c_source),
    )
}

fn rust_declarations() -> Declarations {
    let mut rust = Declarations::default();
    rust.add_tree(&prefix::in_crate("src"));
    rust
}

/// The names in the headers that start with `start`, and whose next character is `next`.
fn declared(start: &str, next: char) -> BTreeSet<String> {
    let text = assert_compiled(compile("cc", &["-xc", "-E", "-P"], &include_all()));
    let is_name = |character: char| character.is_alphanumeric() || character == '_';
    let names = text.match_indices(start).filter_map(|(at, _)| {
        let (name, rest) = text[at..].split_at(text[at..].find(|character| !is_name(character))?);
        (!text[..at].ends_with(is_name) && rest.trim_start().starts_with(next))
            .then(|| name.to_owned())
    });
    names.collect()
}

#[test]
fn each_header_compiles_alone_as_c99_and_cpp17() {
    for header in headers() {
        let source = include(&header).repeat(2) + "typedef int not_empty;\n";
        for (compiler, language) in [
            ("cc", ["-xc", "-std=c99"]),
            ("c++", ["-xc++", "-std=c++17"]),
        ] {
            let flags = [&language[..], &WARNINGS, &["-pedantic", "-fsyntax-only"]].concat();
            assert_compiled(compile(compiler, &flags, &source));
        }
    }
}

#[test]
fn headers_agree_with_the_rust_source() {
    let rust = rust_declarations();
    assert_compiled(compare_with_headers(&rust));
    let constants = BTreeSet::from_iter(rust.constants);
    let missing: Vec<_> = declared("MXL_", '=')
        .difference(&constants)
        .cloned()
        .collect();
    assert!(
        missing.is_empty(),
        "enumerators with no Rust constant: {missing:?}"
    );
}

#[test]
fn each_kind_of_drift_is_noticed() {
    for (source, complaint) in [
        (
            "#[unsafe(no_mangle)] extern \"C\" fn mxlSleepForNs(ns: u32) {}",
            "mxlSleepForNs",
        ),
        (
            "#[unsafe(no_mangle)] extern \"C\" fn mxlUndeclared() {}",
            "mxlUndeclared",
        ),
        (
            "#[repr(C)] struct mxlRational { denominator: i64, numerator: i64 }",
            "offsetof",
        ),
        (
            "#[repr(C)] struct mxlRational { numerator: u64, denominator: i64 }",
            "numerator",
        ),
        ("#[repr(C)] struct mxlRational { numerator: i64 }", "sizeof"),
        ("const MXL_ERR_TIMEOUT: mxlStatus = 6;", "MXL_ERR_TIMEOUT"),
        ("type mxlStatus = u8;", "mxlStatus"),
    ] {
        let mut rust = Declarations::default();
        rust.add_source(source);
        let output = compare_with_headers(&rust);
        assert!(
            !output.status.success() && String::from_utf8_lossy(&output.stderr).contains(complaint),
            "{source}"
        );
    }
}

#[test]
fn the_library_exports_what_the_headers_declare_and_nothing_else() {
    let library = prefix::installed().join("lib/libmxl.so");
    let symbols = succeed(
        Command::new("nm")
            .args(["--dynamic", "--defined-only", "--format=just-symbols"])
            .arg(library),
    );
    let exported: BTreeSet<_> = symbols.lines().map(str::to_owned).collect();
    assert_eq!(exported, BTreeSet::from_iter(rust_declarations().functions));
    assert!(exported.is_subset(&declared("mxl", '(')));
}
