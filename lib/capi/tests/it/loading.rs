//! What other programs rely on when they load the library.

use std::fs;
use std::process::Command;

use grainline_test_support::{Process, TempDomain, run};

use crate::c::{Program, succeed};
use crate::peer::Peer;
use crate::prefix;

/// The 42 functions of MXL, and the five that its device payload extension adds.
const FUNCTIONS: &str = "GetVersion CreateInstance DestroyInstance GarbageCollectFlows IsTmpFs GetTime GetCurrentIndex
    TimestampToIndex IndexToTimestamp GetNsUntilIndex SleepForNs SleepUntil CreateFlowWriter ReleaseFlowWriter
    CreateFlowReader ReleaseFlowReader IsFlowActive GetFlowDef FlowReaderGetInfo FlowReaderGetConfigInfo
    FlowReaderGetRuntimeInfo FlowReaderGetGrain FlowReaderGetGrainSlice FlowReaderGetGrainNonBlocking
    FlowReaderGetGrainSliceNonBlocking FlowWriterGetGrainInfo FlowWriterOpenGrain FlowWriterCancelGrain
    FlowWriterCommitGrain FlowReaderGetMaxReadLengthSamples FlowReaderGetSamples FlowReaderGetSamplesNonBlocking
    FlowWriterGetMaxWriteLengthSamples FlowWriterOpenSamples FlowWriterCancelSamples FlowWriterCommitSamples
    CreateFlowSynchronizationGroup ReleaseFlowSynchronizationGroup FlowSynchronizationGroupAddReader
    FlowSynchronizationGroupAddPartialGrainReader FlowSynchronizationGroupRemoveReader
    FlowSynchronizationGroupWaitForDataAt FlowReaderGetGrainEx FlowReaderGetGrainSliceEx
    FlowReaderGetGrainNonBlockingEx FlowReaderGetGrainSliceNonBlockingEx FlowWriterOpenGrainEx";

const ID: &str = "c0ffee00-0000-4000-8000-00000000000a";

#[test]
fn loading_resolves_every_function_and_starts_nothing() {
    let functions: Vec<_> = FUNCTIONS
        .split_whitespace()
        .map(|name| format!("mxl{name}"))
        .collect();
    assert_eq!(functions.len(), 47);
    let program = Program::build(&prefix::in_crate("tests/c/load.c"), &[]);
    for name in ["libmxl.so", "libmxl.so.1"] {
        let text = succeed(program.command().arg(name).args(&functions));
        assert!(
            text.contains(prefix::installed().to_str().unwrap()) && text.ends_with("threads 1\n"),
            "{text}"
        );
        let loaded = text
            .lines()
            .filter_map(|line| line.rsplit_once('/')?.1.split_once(".so"));
        for (library, _) in loaded {
            let expected =
                ["libmxl", "libc", "libm", "libgcc_s", "libdl", "libpthread"].contains(&library);
            assert!(expected || library.starts_with("ld-linux"), "{text}");
        }
    }
}

#[test]
fn a_preloaded_shim_sees_the_first_look_up() {
    let (program, build) = (
        Peer::program(),
        tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap(),
    );
    let shim = build.path().join("shim.so");
    succeed(
        Command::new("cc")
            .args(["-shared", "-fPIC", "-o"])
            .arg(&shim)
            .arg(prefix::in_crate("tests/c/shim.c"))
            .arg("-ldl"),
    );
    for question in ["open", "definition", "active"] {
        let (remote, local) = (TempDomain::new(), TempDomain::new());
        let definition = grainline::Definition::ancillary(grainline::Rate::hz(25))
            .id(ID.parse().unwrap())
            .build()
            .unwrap();
        let _writer = grainline::Domain::open(&remote)
            .unwrap()
            .writer(&definition, &Default::default())
            .unwrap();
        let flow = format!("{ID}.mxl-flow");
        let mut command = program.command();
        command.arg(local.path()).env("LD_PRELOAD", &shim);
        command
            .env("SHIM_SOURCE", remote.path().join(&flow))
            .env("SHIM_FLOW", local.path().join(&flow));
        let mut peer = Process::spawn_with_stdin(&mut command);
        peer.send_line(&format!("first {question} {ID}"));
        assert!(
            peer.wait_for_stdout("first: ").starts_with("first: 0"),
            "{question}"
        );
    }
}

#[test]
fn logs_go_to_stderr_at_the_chosen_level() {
    let (program, domain) = (Peer::program(), TempDomain::new());
    fs::write(domain.path().join("options.json"), "{broken").unwrap();
    for (level, warns) in [
        ("", true),
        ("warn", true),
        ("TRACE", true),
        ("error", false),
        ("critical", false),
        ("off", false),
    ] {
        let finished = run(program
            .command()
            .arg(domain.path())
            .env("MXL_LOG_LEVEL", level))
        .success();
        assert_eq!(
            finished.stderr.contains("options.json"),
            warns,
            "{level}: {}",
            finished.stderr
        );
        assert!(finished.stdout.is_empty());
    }
}
