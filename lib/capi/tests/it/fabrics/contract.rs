//! The C tests of the fabrics calls, on each kind of link.

use std::process::Command;

use grainline_strict_libfabric::Profile;

use super::program;
use crate::c::{scratch, succeed};

const GUARDED: &str = "";
const PLAIN: &str = r#"{"grainline": {"guard": false}}"#;
const LANES: &str = r#"{"grainline": {"lanes": 4}}"#;

fn run(mut command: Command, provider: &str, options: &str) {
    let scratch = scratch();
    command
        .arg(scratch.path())
        .env("PROVIDER", provider)
        .env("TARGET_OPTIONS", options);
    assert_eq!(succeed(command.env_remove("GRAINLINE_LANES")), "");
}

fn transfer_on(provider: &str, links: &[&str]) {
    transfer_with(None, provider, links);
}

fn transfer_on_strict(profile: Profile, links: &[&str]) {
    transfer_with(Some(profile), profile.provider(), links);
}

fn transfer_with(strict: Option<Profile>, provider: &str, links: &[&str]) {
    let programs = [program("transfers"), program("guard")];
    for &options in links {
        for program in &programs[..if options == PLAIN { 1 } else { 2 }] {
            let mut command = program.command();
            if let Some(profile) = strict {
                profile.apply(&mut command, "");
            }
            run(command, provider, options);
        }
    }
}

#[test]
fn calls() {
    let calls = program("calls");
    run(calls.command(), "tcp", GUARDED);
    run(calls.valgrind(), "tcp", GUARDED);
}

#[test]
fn transfers_on_tcp() {
    transfer_on("tcp", &[GUARDED, PLAIN, LANES]);
}

#[test]
fn transfers_on_shm() {
    transfer_on("shm", &[GUARDED, PLAIN]);
}

#[test]
fn shm_endpoints_of_one_process_come_and_go() {
    let shm = program("shm");
    run(shm.command(), "shm", GUARDED);
    run(shm.command(), "shm", PLAIN);
}

#[test]
fn transfers_on_strict_old_efa() {
    transfer_on_strict(Profile::EfaOld, &[GUARDED]);
}

#[test]
fn transfers_on_strict_new_efa() {
    transfer_on_strict(Profile::EfaNew, &[GUARDED, PLAIN]);
}

#[test]
fn transfers_on_strict_verbs() {
    transfer_on_strict(Profile::Verbs, &[GUARDED, PLAIN, LANES]);
}

#[test]
fn transfers_on_strict_iwarp() {
    transfer_on_strict(Profile::Iwarp, &[GUARDED, PLAIN]);
}

#[test]
#[ignore = "needs the verbs guest, and takes minutes: scripts/test --full"]
fn transfers_on_verbs_needs_guest_full_only() {
    transfer_on("verbs", &[GUARDED, PLAIN, LANES]);
}

#[test]
fn transfers_under_valgrind() {
    run(program("transfers").valgrind(), "tcp", GUARDED);
}

#[test]
#[ignore = "takes minutes: scripts/test --full"]
fn every_link_under_valgrind_full_only() {
    let (transfers, guard) = (program("transfers"), program("guard"));
    for (provider, options) in [
        ("tcp", PLAIN),
        ("tcp", LANES),
        ("shm", GUARDED),
        ("shm", PLAIN),
    ] {
        run(transfers.valgrind(), provider, options);
    }
    run(guard.valgrind(), "tcp", GUARDED);
}

#[test]
fn thirty_two_links_at_once() {
    run(program("many").command(), "tcp", GUARDED);
}
