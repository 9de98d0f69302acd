//! Each library writes while the other reads, and they join and collect each other's flows.

use std::path::{Path, PathBuf};

use grainline_test_support::{TempDomain, eventually};

use crate::c::Program;
use crate::peer::{ALL_SLICES, Peer, reference};
use crate::prefix;

const ID: &str = "c0ffee00-0000-4000-8000-00000000000a";
const FIRST: u64 = 45_000_000_003;
/// Longer than the test waits for an answer, so that a missing wake-up fails it.
const LONG_WAIT: u64 = 600_000_000_000;

struct Media {
    members: &'static str,
    /// The valid slices at each commit of a grain. Empty for audio.
    commits: &'static [u16],
}

const VIDEO: Media = Media {
    members: r#""format":"urn:x-nmos:format:video","media_type":"video/v210","frame_width":1920,"frame_height":1080,"grain_rate":{"numerator":25}"#,
    commits: &[1080],
};
const SLICED_V210A: Media = Media {
    members: r#""format":"urn:x-nmos:format:video","media_type":"video/v210a","frame_width":1280,"frame_height":90,"grain_rate":{"numerator":30000,"denominator":1001}"#,
    commits: &[1, 30, 89, 90],
};
const DATA: Media = Media {
    members: r#""format":"urn:x-nmos:format:data","media_type":"video/smpte291","grain_rate":{"numerator":25}"#,
    commits: &[4096],
};
const AUDIO: Media = Media {
    members: r#""format":"urn:x-nmos:format:audio","bit_depth":32,"channel_count":8,"sample_rate":{"numerator":48000}"#,
    commits: &[],
};

impl Media {
    fn definition(&self) -> String {
        format!(
            r#"{{"id":"{ID}","label":"test","tags":{{"urn:x-nmos:tag:grouphint/v1.0":["a:b"]}},{}}}"#,
            self.members
        )
    }

    #[track_caller]
    fn create(&self, peer: &mut Peer, created: bool) {
        peer.expect(
            &format!("create {{}} {}", self.definition()),
            &format!("0 created={}", u8::from(created)),
        );
    }

    /// Starts a read of the flow's `step`th grain, or tenth of a second, that waits for `slices`.
    fn request(&self, reader: &mut Peer, step: u64, slices: u16, timeout: u64) {
        reader.send(&match self.commits {
            [] => format!(
                "get-samples {} 4800 {} {timeout}",
                FIRST + (step + 1) * 4800,
                step * 4800
            ),
            _ => format!("get-grain {} {slices} {step} {timeout}", FIRST + step),
        });
    }

    /// Passes one step from the writer to a reader that is waiting for each part of it.
    fn pass(&self, writer: &mut Peer, reader: &mut Peer, step: u64) {
        let Some(total) = self.commits.last() else {
            self.request(reader, step, 0, LONG_WAIT);
            writer.expect(
                &format!(
                    "put-samples {} 4800 {}",
                    FIRST + (step + 1) * 4800,
                    step * 4800
                ),
                "0",
            );
            let answer = reader.answer();
            return assert!(
                answer.starts_with("0 ") && answer.ends_with("count=8"),
                "{answer}"
            );
        };
        for &slices in self.commits {
            self.request(reader, step, slices, LONG_WAIT);
            writer.expect(
                &format!("put-grain {} {slices} {step} 0", FIRST + step),
                "0",
            );
            assert_eq!(
                reader.answer(),
                format!("0 index={} flags=0 valid={slices}/{total}", FIRST + step)
            );
        }
    }

    fn status_of(&self, reader: &mut Peer, step: u64) -> String {
        self.request(reader, step, ALL_SLICES, 1_000_000);
        reader.answer().split(' ').next().unwrap().to_owned()
    }
}

/// Runs `scenario` with each library in each role.
fn both_ways(scenario: impl Fn(&dyn Fn(usize) -> Peer, &Path)) {
    let (program, ours) = (Peer::program(), PathBuf::from(prefix::installed()));
    for prefixes in [[ours.clone(), reference()], [reference(), ours]] {
        println!("first: {:?}", prefixes[0]);
        let domain = TempDomain::new();
        let flow = domain.path().join(format!("{ID}.mxl-flow"));
        scenario(
            &|role| Peer::start(&program, &prefixes[role], domain.path()),
            &flow,
        );
    }
}

fn one_writes_while_the_other_reads(media: &Media) {
    both_ways(|start, flow| {
        let (mut writer, mut reader) = (start(0), start(1));
        media.create(&mut writer, true);
        reader.expect(&format!("open {ID}"), "0");
        assert_eq!(reader.ask("config"), writer.ask("config"));
        reader.expect(
            &format!("definition {ID}"),
            &format!("0 {}", media.definition()),
        );
        reader.expect(&format!("active {ID}"), "0 active=1");
        let last_read = |reader: &mut Peer| {
            reader
                .ask("runtime")
                .split_once("read=")
                .unwrap()
                .1
                .to_owned()
        };
        let before_any_read = last_read(&mut reader);

        // More than two laps of every ring.
        for step in 0..12 {
            media.pass(&mut writer, &mut reader, step);
        }
        assert_eq!(
            [0, 11, 12].map(|step| media.status_of(&mut reader, step)),
            ["3", "0", "4"]
        );
        if !media.commits.is_empty() {
            eventually("the writer to note the reads", || {
                last_read(&mut reader) != before_any_read
            });
            writer.expect(&format!("put-grain {} 0 0 1", FIRST + 12), "0");
            media.request(&mut reader, 12, ALL_SLICES, 0);
            assert!(
                reader
                    .answer()
                    .starts_with(&format!("0 index={} flags=1 valid=0/", FIRST + 12))
            );
        }

        writer.expect("release", "0");
        assert!(!flow.exists());
        eventually("the reader to see the deletion", || {
            media.status_of(&mut reader, 20) == "11"
        });
    });
}

fn one_joins_the_others_flow(media: &Media) {
    both_ways(|start, flow| {
        let (mut creator, mut joiner) = (start(0), start(1));
        media.create(&mut creator, true);
        media.create(&mut joiner, false);
        assert_eq!(joiner.ask("config"), creator.ask("config"));
        creator.expect(&format!("open {ID}"), "0");
        joiner.expect(&format!("open {ID}"), "0");
        for step in (0..8).step_by(2) {
            media.pass(&mut joiner, &mut creator, step);
            media.pass(&mut creator, &mut joiner, step + 1);
        }
        creator.expect("release", "0");
        media.pass(&mut joiner, &mut creator, 8);

        // The flow outlives its killed writer, and the first library takes it over under its reader.
        joiner.process.kill();
        joiner.process.wait();
        let mut successor = start(0);
        media.create(&mut successor, false);
        media.pass(&mut successor, &mut creator, 9);
        let mut last = start(1);
        media.create(&mut last, false);
        successor.expect("release", "0");
        assert!(flow.exists());
        last.expect("release", "0");
        assert!(!flow.exists());
    });
}

fn one_collects_the_others_flow(media: &Media) {
    both_ways(|start, flow| {
        let (mut writer, mut reader, mut collector) = (start(0), start(0), start(1));
        media.create(&mut writer, true);
        reader.expect(&format!("open {ID}"), "0");
        collector.expect("collect", "0");
        media.pass(&mut writer, &mut reader, 0);
        collector.expect(&format!("active {ID}"), "0 active=1");

        writer.process.kill();
        writer.process.wait();
        collector.expect(&format!("active {ID}"), "0 active=0");
        collector.expect("collect", "0");
        assert_eq!(flow.parent().unwrap().read_dir().unwrap().count(), 0);
        eventually("the reader to see the deletion", || {
            media.status_of(&mut reader, 1) == "11"
        });
    });
}

macro_rules! matrix {
    ($($name:ident: $media:ident),*) => {$(
        mod $name {
            matrix!(@ $media: one_writes_while_the_other_reads, one_joins_the_others_flow, one_collects_the_others_flow);
        }
    )*};
    (@ $media:ident: $($scenario:ident),*) => {$(
        #[test]
        #[ignore = "needs MXL_REFERENCE"]
        fn $scenario() {
            super::$scenario(&super::$media);
        }
    )*};
}

matrix!(video: VIDEO, sliced_v210a: SLICED_V210A, data: DATA, audio: AUDIO);

#[test]
#[ignore = "needs MXL_REFERENCE"]
fn a_skipped_index_is_invalid_whichever_side_is_ours() {
    both_ways(|start, _| {
        let (mut writer, mut reader) = (start(0), start(1));
        DATA.create(&mut writer, true);
        reader.expect(&format!("open {ID}"), "0");
        for step in [0, 1, 2, 3, 4, 7] {
            DATA.pass(&mut writer, &mut reader, step);
        }
        DATA.request(&mut reader, 6, ALL_SLICES, 0);
        assert_eq!(
            reader.answer(),
            format!("0 index={} flags=1 valid=0/4096", FIRST + 6)
        );
    });
}

/// Shows that the C tests expect what MXL does, and not merely what we do.
#[test]
#[ignore = "needs MXL_REFERENCE"]
fn the_c_tests_pass_on_the_reference() {
    for name in [
        "instance",
        "definitions",
        "files",
        "lifetime",
        "grains",
        "samples",
        "groups",
        "handles",
    ] {
        let scratch = TempDomain::new();
        let program = Program::test(name);
        crate::c::succeed(
            program
                .command_with(&reference())
                .arg(scratch.path())
                .env("TEST_ON_REFERENCE", "1"),
        );
    }
}
