//! Domains that stock MXL wrote, in the folder that `MXL_GOLDEN` names, read as it read them.

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;
use std::time::Duration;

use grainline::{Error, FlowId, FlowState, Result, WriterOptions};
use grainline_test_support::{TempDomain, run};

use crate::fixture::Fixture;

const FIRST_GRAIN: u64 = 45_000_000_003;
const FIRST_SAMPLE: u64 = 86_400_000_005_444;

fn golden(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("MXL_GOLDEN").expect("MXL_GOLDEN names the golden folder"))
        .join(name)
}

fn unpack(name: &str) -> (Fixture, FlowId) {
    let directory = TempDomain::new();
    run(Command::new("tar")
        .arg("-xzf")
        .arg(golden(&format!("{name}.tar.gz")))
        .arg("-C")
        .arg(&directory))
    .success();
    let fixture = Fixture::in_directory(directory);
    let id = fixture.domain.flows().unwrap()[0];
    (fixture, id)
}

fn recorded(name: &str) -> Vec<String> {
    let results = std::fs::read_to_string(golden("reader-results.txt")).unwrap();
    results
        .lines()
        .filter_map(|line| line.strip_prefix(name)?.strip_prefix(' ').map(String::from))
        .collect()
}

fn status<T>(result: &Result<T>) -> u32 {
    match result {
        Ok(_) => 0,
        Err(Error::TooLate { .. }) => 3,
        Err(Error::TooEarly { .. }) => 4,
        Err(other) => panic!("{other}"),
    }
}

#[test]
#[ignore = "needs MXL_GOLDEN"]
fn grains_read_with_the_recorded_results() {
    for (name, rate, slots, grain_size) in [
        ("v210", "25/1", 5, 1024),
        ("v210a", "25/1", 5, 2080),
        ("v210i", "50/1", 10, 1024),
        ("data", "30000/1001", 5, 4096),
        ("v210opts", "25/1", 8, 1024),
    ] {
        let (fixture, id) = unpack(name);
        let reader = fixture.domain.grain_reader(id).unwrap();
        let layout = *reader.layout();
        assert_eq!(
            (
                &*reader.info().rate.to_string(),
                layout.slots,
                layout.grain_size
            ),
            (rate, slots, grain_size)
        );
        assert_eq!(recorded(name).len(), slots as usize + 3);
        for line in recorded(name) {
            let offset: i64 = line[1..line.find(' ').unwrap()].parse().unwrap();
            let index = FIRST_GRAIN.strict_add_signed(offset);
            let sliced = reader.try_get_slices(index, 1);
            let mut ours = format!(
                "B{offset:+} GetGrainNonBlocking={} GetGrain(1ms)={} GetGrainSliceNonBlocking(min=1)={}",
                status(&reader.try_get(index)),
                status(&reader.get(index, Duration::from_millis(1))),
                status(&sliced),
            );
            if let Ok(grain) = sliced {
                let (flags, valid) = (grain.flags(), grain.valid_slices());
                ours += &format!(
                    " index={} flags={flags} valid={valid}/{}",
                    grain.index(),
                    layout.total_slices
                );
                for at in layout.byte_ranges(0..valid).flatten() {
                    let mut byte = [0];
                    grain.read_at(at, &mut byte).unwrap();
                    assert_eq!(i64::from(byte[0]), (at as i64 + 16 * offset + 1) % 251);
                }
            }
            assert_eq!(ours, line, "{name}");
        }
    }
}

#[test]
#[ignore = "needs MXL_GOLDEN"]
fn samples_read_with_the_recorded_results() {
    let (fixture, id) = unpack("audio");
    let reader = fixture.domain.sample_reader(id).unwrap();
    let (head, lines) = (reader.head().unwrap(), recorded("audio"));
    assert_eq!(
        lines[0],
        format!(
            "first={FIRST_SAMPLE} head={head} maxReadLength={}",
            reader.layout().max_window()
        )
    );
    assert_eq!(lines.len(), 9);
    for line in &lines[1..] {
        let (offset, count) = line[line.find("(head").unwrap() + 5..line.find(')').unwrap()]
            .split_once(',')
            .unwrap();
        let window = reader.try_get(
            head.strict_add_signed(offset.parse().unwrap()),
            count.parse().unwrap(),
        );
        let found = window.as_ref().map(|window| window.fragments());
        let (first, second, stride, channels) = found.map_or((0, 0, 0, 0), |f| {
            (f.first_len, f.second_len, f.stride, f.channels)
        });
        let call = format!(
            "GetSamplesNonBlocking(head{offset},{count})={}",
            status(&window)
        );
        assert_eq!(
            &format!("{call} fragBytes={first}+{second} stride={stride} count={channels}"),
            line
        );
    }
    let mut samples = vec![0f32; 2880];
    reader
        .try_get(head, 1440)
        .unwrap()
        .copy_interleaved(&mut samples)
        .unwrap();
    assert_eq!(
        samples,
        (1..=1440)
            .flat_map(|j| [j as f32 / 2048.0, j as f32 / -2048.0])
            .collect::<Vec<_>>()
    );
}

#[test]
#[ignore = "needs MXL_GOLDEN"]
fn our_writer_joins_stock_flows_and_creates_the_same_headers() {
    for name in ["v210", "v210a", "v210i", "data", "audio", "v210opts"] {
        let (fixture, id) = unpack(name);
        assert_eq!(
            fixture.domain.status(id).unwrap().state,
            FlowState::Writerless
        );
        let (definition, data) = (
            fixture.domain.definition(id).unwrap(),
            fixture.domain.flow_path(id).join("data"),
        );
        let options = if name == "v210opts" {
            WriterOptions::new().commit_batch(1).sync_batch(2)
        } else {
            WriterOptions::new()
        };
        let stock = std::fs::read(&data).unwrap();
        let joiner = fixture.domain.writer(&definition, &options).unwrap();
        assert!(!joiner.created());
        assert_eq!(
            std::fs::read(&data).unwrap()[2048..2056],
            data.metadata().unwrap().ino().to_ne_bytes()
        );
        if let grainline::Writer::Grains(writer) = &joiner {
            let (reader, bytes) = (
                fixture.domain.grain_reader(id).unwrap(),
                vec![9; writer.layout().grain_size],
            );
            writer.write(FIRST_GRAIN + 6, &bytes).unwrap();
            assert!(reader.try_get(FIRST_GRAIN + 5).unwrap().is_invalid());
            assert_eq!(
                reader.try_get(FIRST_GRAIN + 6).unwrap().to_vec().unwrap(),
                bytes
            );
        }
        drop(joiner);
        let _creator = fixture.domain.writer(&definition, &options).unwrap();
        let ours = std::fs::read(&data).unwrap();
        assert_eq!(
            (&ours[..200], &ours[224..2048]),
            (&stock[..200], &stock[224..2048]),
            "{name}"
        );
    }
}
