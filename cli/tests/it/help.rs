//! Help, completions and manual pages.

use crate::support::Rig;

#[test]
fn completions_know_the_subcommands_and_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = Rig::new()
            .run(&format!("completions {shell}"))
            .success()
            .text();
        assert!(
            script.contains("snapshot") && script.contains("pixel-format"),
            "{shell}"
        );
    }
}

#[test]
fn there_is_a_manual_page_for_each_subcommand() {
    let rig = Rig::new();
    assert!(rig.run("man").success().text().contains(".TH grainline 1"));
    rig.run("man --output man1").success();
    let page = String::from_utf8(rig.load("man1/grainline-write.1")).unwrap();
    assert!(page.contains(r"\-\-video"), "{page}");
    assert!(
        page.contains(".SH EXAMPLES\n.nf\ngrainline write"),
        "{page}"
    );
    assert!(rig.path("man1/grainline-canary-replay.1").exists());
}

#[test]
fn misuse_exits_with_2_and_shows_the_usage() {
    for arguments in [
        "",
        "write",
        "write --video VIDEO --audio 2x48000",
        "read ID",
        "bench",
    ] {
        let finished = Rig::new().run(arguments).failure_with("Usage: grainline");
        assert_eq!(finished.status.code(), Some(2));
    }
}
