//! The C examples, built and run against the installed prefix.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use grainline_test_support::{Process, TempDomain, run};
use tempfile::TempDir;

use crate::c::{Program, succeed};
use crate::prefix;

const FLOW: &str = "c0de0000-0000-4000-8000-000000000001";

/// How the loader is to find the installed libraries.
pub enum Lookup {
    LibraryPath,
    /// A cache of the test's own, which a mount namespace shows the program in place of the machine's.
    Cache(TempDir),
}

impl Lookup {
    pub fn cache() -> Self {
        let lookup = Self::Cache(tempfile::tempdir().unwrap());
        let configuration = lookup.cache_file().with_extension("conf");
        fs::write(
            &configuration,
            prefix::installed().join("lib").to_str().unwrap(),
        )
        .unwrap();
        // -X leaves links alone and -i the machine's auxiliary cache.
        succeed(
            Command::new("/sbin/ldconfig")
                .args(["-X", "-i", "-f"])
                .arg(configuration)
                .arg("-C")
                .arg(lookup.cache_file()),
        );
        lookup
    }

    fn cache_file(&self) -> PathBuf {
        let Self::Cache(directory) = self else {
            panic!("there is no cache")
        };
        directory.path().join("ld.so.cache")
    }

    pub fn command(&self, program: &Program) -> Command {
        if let Self::LibraryPath = self {
            return program.command();
        }
        let mut command = Command::new("unshare");
        command.args([
            "--mount",
            "sh",
            "-ec",
            r#"mount -n --bind "$0" /etc/ld.so.cache; exec "$@""#,
        ]);
        command
            .arg(self.cache_file())
            .arg(program.path())
            .env_remove("LD_LIBRARY_PATH");
        command
    }
}

pub fn example(name: &str, module: &str) -> Program {
    Program::build(
        &prefix::in_repository(&format!("examples/c/{name}.c")),
        &[module],
    )
}

fn the_reader_follows_the_writer(lookup: &Lookup) {
    let (writer, reader, domain) = (
        example("writer", "libmxl"),
        example("reader", "libmxl"),
        TempDomain::new(),
    );
    run(lookup.command(&reader).args([domain.arg(), FLOW])).failure_with(FLOW);
    run(lookup.command(&writer).args([domain.arg(), "2"])).success();
    assert!(domain.entries().is_empty());

    let mut writing = Process::spawn(lookup.command(&writer).args([domain.arg(), "100000"]));
    writing.wait_for_stdout(FLOW);
    let text = run(lookup.command(&reader).args([domain.arg(), FLOW, "3"]))
        .success()
        .text();
    assert_eq!(text.lines().count(), 3, "{text}");
    for line in text.lines() {
        let index: u64 = line.split([' ', ':']).nth(1).unwrap().parse().unwrap();
        assert_eq!(
            line,
            format!("grain {index}: 5529600 bytes, ending in {}", index % 256)
        );
    }
}

#[test]
fn found_by_library_path() {
    the_reader_follows_the_writer(&Lookup::LibraryPath);
}

#[test]
#[ignore = "needs root, to give the programs their own /etc/ld.so.cache"]
fn found_through_a_cache_needs_root() {
    the_reader_follows_the_writer(&Lookup::cache());
}

#[test]
fn ldconfig_lists_the_library_under_both_names() {
    let lookup = Lookup::cache();
    let listed = succeed(
        Command::new("/sbin/ldconfig")
            .args(["-p", "-C"])
            .arg(lookup.cache_file()),
    );
    for name in ["libmxl.so", "libmxl.so.1"] {
        let entry = format!(
            "=> {}\n",
            prefix::installed().join("lib").join(name).display()
        );
        assert!(listed.contains(&entry), "{name}");
    }
}
