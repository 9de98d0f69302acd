//! `grainline exchange` in the three media examples, fed and played by GStreamer, and
//! `grainline bench collective`.

use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use grainline::FlowId;
use grainline_test_support::{
    Process, TempDomain, build_dir, eventually, grainline, repository_root, run, shared_object,
};
use serde_json::Value;
use tempfile::TempDir;

/// An example that plays into a file, and goes on to its next stage when told to.
struct Example {
    process: Process,
    played: PathBuf,
    _scratch: TempDir,
}

impl Example {
    fn start(name: &str, variables: &[(&str, &str)]) -> Self {
        let scratch = tempfile::tempdir().unwrap();
        let (plugins, played) = (
            scratch.path().join("plugins"),
            scratch.path().join("played"),
        );
        std::fs::create_dir(&plugins).unwrap();
        std::os::unix::fs::symlink(shared_object("libgstmxl.so"), plugins.join("libgstmxl.so"))
            .unwrap();
        let gstreamer = [
            ("GST_PLUGIN_PATH", plugins),
            ("GST_REGISTRY", scratch.path().join("registry")),
        ];
        // Builds the registry once, before many pipelines start together.
        run(Command::new("gst-inspect-1.0")
            .arg("mxlsink")
            .envs(gstreamer.clone()))
        .success();
        let mut command = Command::new(repository_root().join("examples/exchange").join(name));
        command
            .envs(gstreamer)
            .envs(variables.iter().copied())
            .env("PAUSE", "600")
            .env("LATENCY_MS", "500");
        command.env(
            "SINK",
            format!(
                "filesink buffer-mode=unbuffered location={}",
                played.display()
            ),
        );
        command.env(
            "PATH",
            format!(
                "{}:{}",
                build_dir().display(),
                std::env::var("PATH").unwrap()
            ),
        );
        Self {
            process: Process::spawn_with_stdin(command.process_group(0)),
            played,
            _scratch: scratch,
        }
    }

    /// Waits until the last whole `unit` of what was played passes the test, and ends the stage.
    fn expect(&mut self, what: &str, unit: usize, test: impl Fn(&[u8]) -> bool) {
        eventually(what, || {
            std::fs::read(&self.played)
                .unwrap_or_default()
                .chunks_exact(unit)
                .next_back()
                .is_some_and(&test)
        });
        self.process.send_line("");
    }

    fn finish(mut self) -> String {
        self.process.wait().success().text()
    }
}

/// The amplitude of one frequency in mono samples at 48 kHz, in hundredths.
fn level(bytes: &[u8], hertz: f64) -> u32 {
    let samples = bytes
        .chunks(4)
        .map(|sample| f64::from(f32::from_le_bytes(sample.try_into().unwrap())));
    let (sine, cosine) = samples
        .enumerate()
        .fold((0.0, 0.0), |(sine, cosine), (index, sample)| {
            let angle = std::f64::consts::TAU * hertz * index as f64 / 48_000.0;
            (sine + sample * angle.sin(), cosine + sample * angle.cos())
        });
    (f64::hypot(sine, cosine) * 200.0 / (bytes.len() / 4) as f64).round() as u32
}

#[test]
fn the_mix_bus_carries_on_when_a_source_dies() {
    let [a, b, ..] = FlowId::random().to_bytes();
    let rendezvous = format!("127.{}.{b}.1:7450", 1 + a % 254);
    let mut example = Example::start("mix-bus.sh", &[("RENDEZVOUS", &rendezvous)]);
    for (what, levels) in [("both tones", [25, 25]), ("one tone", [0, 25])] {
        example.expect(what, 4 * 2400, |samples| {
            [440.0, 660.0].map(|hertz| level(samples, hertz)) == levels
        });
        if levels[0] == 25 {
            example
                .process
                .wait_for_stdout("contributors: 1; missing inputs: none");
        }
    }
    example.finish();
}

/// Cb, Y and Cr of the first pixel in a group of six, in a v210 picture 96 pixels wide.
fn pixel(picture: &[u8], x: usize, y: usize) -> [u32; 3] {
    let word = u32::from_le_bytes(picture[y * 256 + x / 6 * 16..][..4].try_into().unwrap());
    [0, 10, 20].map(|shift| word >> shift & 0x3ff)
}

#[test]
fn the_multiviewer_shows_black_for_a_dead_rank_until_it_is_back() {
    let mut example = Example::start("multiviewer.sh", &[("TILE", "width=48,height=12")]);
    let others_are_there = |wall: &[u8]| pixel(wall, 0, 0)[1] > 700 && pixel(wall, 90, 23)[0] > 900;
    example.expect("four tiles", 24 * 256, |wall| {
        others_are_there(wall) && pixel(wall, 48, 0)[2] > 900
    });
    example.expect("a black tile", 24 * 256, |wall| {
        others_are_there(wall) && pixel(wall, 48, 0) == [512, 64, 512]
    });
    example.expect("the tile again", 24 * 256, |wall| {
        others_are_there(wall) && pixel(wall, 48, 0)[2] > 900
    });
    assert!(example.finish().contains("contributors: 0"));
}

#[test]
fn a_wall_of_720p_waits_for_a_camera_and_raises_no_false_alarm() {
    let (domain, [camera, absent, wall]) = (TempDomain::new(), [(); 3].map(|()| FlowId::random()));
    let start = |line: String| {
        Process::spawn(
            grainline()
                .args(line.split(' '))
                .args(["--domain", domain.arg()]),
        )
    };
    let gather = "exchange gather --ranks 2 --columns 2 --latency 1s --rank";
    let _camera = start(format!("write --id {camera} --video 1280x4p5"));
    let mut root = start(format!("{gather} 0 --input {camera} --output {wall}"));
    let _other = start(format!("{gather} 1 --input {absent}"));
    root.wait_for_stdout("contributors: 0;");
    let _late = start(format!("write --id {absent} --video 1280x4p5"));
    root.wait_for_stdout("contributors: 0 1;");
    // Longer than a flow of 1 Hz, which is what the inner ones claim to be, takes to stall.
    std::thread::sleep(std::time::Duration::from_secs(4));
    let listing = start("ls".into()).wait().success().text();
    let mut inner = listing
        .lines()
        .filter(|line| line.contains("exchange+1"))
        .peekable();
    assert!(
        listing.contains("2560x4") && inner.peek().is_some(),
        "{listing}"
    );
    assert!(inner.all(|line| line.contains("live")), "{listing}");
    root.terminate();
    let counts = root.wait_for_stderr("with something missing");
    assert!(!counts.contains("missing: 0;"), "{counts}");
}

#[test]
fn each_band_comes_back_through_its_own_filter() {
    let mut example = Example::start("bands.sh", &[("PICTURE", "width=96,height=24")]);
    // The second bar is yellow: bright, with very little blue.
    example.expect("three filtered bands", 24 * 256, |picture| {
        let [grey, turned, brighter] = [3, 11, 19].map(|y| pixel(picture, 18, y));
        grey[0].abs_diff(512) < 8
            && grey[1] > 700
            && turned[0] > 800
            && brighter[0] < 300
            && brighter[1] > grey[1] + 50
    });
    example.finish();
}

#[test]
fn mistakes_are_explained_and_leave_nothing() {
    let (domain, absent) = (TempDomain::new(), FlowId::random().to_string());
    let exchange = |arguments: &[&str]| {
        run(grainline()
            .arg("exchange")
            .args(arguments)
            .args(["--domain", domain.arg()]))
    };
    let alone = |arguments: &[&str]| {
        exchange(
            &[
                arguments,
                &["--rank", "0", "--ranks", "1", "--timeout", "100ms"],
            ]
            .concat(),
        )
    };
    exchange(&["scan"]).failure_with("all-reduce");
    exchange(&["gather"]).failure_with("does not know its rank");
    alone(&["gather", "--input", &absent]).failure_with("needs an output");
    alone(&["all-gather", "--input", &absent]).failure_with(&absent);
    alone(&["all-gather", "--input", &absent, "--output", &absent]).failure_with("also an input");
    alone(&["all-gather"]).failure_with("no rank has an input");
    assert!(domain.entries().is_empty());
}

fn bench(arguments: &str) -> Value {
    let mut command = grainline();
    command
        .args(["bench", "collective", "--quick", "--rounds", "1", "--json"])
        .args(arguments.split(' '));
    serde_json::from_slice(&run(&mut command).success().stdout).unwrap()
}

#[test]
fn the_benchmark_reports_every_operation() {
    let report = bench("--op all-reduce --ranks 2 --bytes 4096");
    let [result] = &report["results"].as_array().unwrap()[..] else {
        panic!("{report}")
    };
    for (key, value) in [
        ("op", "all-reduce"),
        ("algorithm", "one-shot"),
        ("type", "f32"),
        ("form", "copying"),
    ] {
        assert_eq!(result[key], value);
    }
    assert_eq!(
        (&result["bytes"], &result["allocations"]),
        (&4096.into(), &0.0.into())
    );
    assert!(
        0.0 < result["p50_us"].as_f64().unwrap()
            && result["p50_us"].as_f64() <= result["p99_us"].as_f64()
    );

    let operations = "barrier,broadcast,gather,scatter,all-gather,all-to-all,reduce,reduce-scatter,scan,exclusive-scan";
    let report = bench(&format!(
        "--op {operations} --ranks 3 --bytes 1001 --type bf16 --form loaned,registered,copying"
    ));
    assert_eq!(report["results"].as_array().unwrap().len(), 30);
    let report = bench("--only steps,failure,fold --payload test --bytes 1K --form registered");
    assert_eq!(report["results"].as_array().unwrap().len(), 1 + 1 + 4);
    let table = run(grainline().args(["bench", "collective", "--quick", "--bytes", "1K"]))
        .success()
        .text();
    assert!(table.contains("busbw GB/s"), "{table}");
}

#[test]
fn the_benchmark_runs_mpi_beside_it() {
    // The bare ranks need a core each.
    let cores = std::thread::available_parallelism().unwrap().get();
    let over_tcp = &["Grainline", "Open MPI", "bare"][..1 + cores.min(2)];
    for (arguments, expected) in [
        ("--ranks 1", &["Grainline", "Open MPI", "MPICH"][..]),
        ("--nodes 2", over_tcp),
    ] {
        let report = bench(&format!("--peers --bytes 1M {arguments}"));
        let libraries: Vec<_> = report["results"]
            .as_array()
            .unwrap()
            .iter()
            .map(|result| &result["library"])
            .collect();
        assert_eq!(libraries, expected, "{}", report["skipped"]);
        assert!(
            report["targets"][0]["name"]
                .as_str()
                .unwrap()
                .contains("MPI")
        );
    }
}
