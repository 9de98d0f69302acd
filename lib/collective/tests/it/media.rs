//! Live exchanges between ordinary flows.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use grainline::{
    ChannelLayout, Definition, Domain, FlowId, GrainWriter, PixelFormat, Range, Rate, WriterOptions,
};
use grainline_collective::{Error, MediaSpec, Operation};

use crate::cluster::{Cluster, assert_fails, each, error_of};

/// Slow enough that grains written beforehand cover a loaded machine's delays.
pub const RATE: Rate = Rate::hz(5);
const AHEAD: u64 = 600;
pub const BLACK: [u8; 8] = [0, 0, 0, 255, 0, 0, 0, 255];

/// A flow of RGBA pictures two pixels wide, whose bytes are `seed` plus their line's number.
pub fn pictures(domain: &Domain, id: FlowId, lines: u32, seed: u8) -> GrainWriter {
    let definition = Definition::video(2, lines, RATE)
        .id(id)
        .pixel_format(PixelFormat::Rgba)
        .build()
        .unwrap();
    let writer = domain
        .grain_writer(&definition, &WriterOptions::new().slots(AHEAD as u32))
        .unwrap();
    let first = RATE.current_index();
    (first..first + AHEAD).for_each(|index| {
        writer
            .write(index, &lines_of(seed, 0..lines as u8))
            .unwrap()
    });
    writer
}

pub fn lines_of(seed: u8, lines: std::ops::Range<u8>) -> Vec<u8> {
    lines.flat_map(|line| [seed + line; 8]).collect()
}

/// Runs each rank's spec until every output has a grain from `contributors`, and returns those.
fn first_results(cluster: &Cluster, specs: Vec<MediaSpec>, contributors: &[usize]) -> Vec<Vec<u8>> {
    let lacking = AtomicUsize::new(specs.len());
    each(cluster.join().into_iter().zip(specs), |(group, spec)| {
        let output = FlowId::random();
        let mut rank = group
            .media(&spec.output(output).latency(Duration::from_secs(1)))
            .unwrap();
        let (reader, mut result) = (group.domain().grain_reader(output).unwrap(), None);
        for _ in 0..AHEAD {
            let tick = rank.step();
            if lacking.load(SeqCst) == 0 {
                break;
            }
            let tick = tick.unwrap();
            if result.is_none() && tick.report.contributors().eq(contributors.iter().copied()) {
                result = Some(reader.try_get(tick.index).unwrap().to_vec().unwrap());
                lacking.fetch_sub(1, SeqCst);
            }
        }
        result.expect("no step had these contributors")
    })
}

#[test]
fn a_picture_is_scattered_in_uneven_bands() {
    let cluster = Cluster::one_node(2);
    let source = FlowId::random();
    let _writer = pictures(&Domain::open(cluster.domain(0)).unwrap(), source, 5, 10);
    let spec = MediaSpec::new(Operation::Scatter);
    let bands = first_results(&cluster, vec![spec.clone().input(source), spec], &[0]);
    assert_eq!(bands, [lines_of(10, 0..3), lines_of(10, 3..5)]);
}

#[test]
fn pictures_are_gathered_in_a_grid_with_black_for_the_silent_one() {
    let cluster = Cluster::one_node(2);
    let domain = Domain::open(cluster.domain(0)).unwrap();
    let [a, b] = [(); 2].map(|()| FlowId::random());
    let _writers = [(a, 10), (b, 20)].map(|(id, seed)| pictures(&domain, id, 2, seed));
    let silent = Definition::video(2, 2, RATE)
        .pixel_format(PixelFormat::Rgba)
        .build()
        .unwrap();
    drop(
        domain
            .grain_writer(&silent, &WriterOptions::new().keep_on_release(true))
            .unwrap(),
    );
    let spec = MediaSpec::new(Operation::AllGather).columns(2);
    let walls = first_results(
        &cluster,
        vec![spec.clone().input(a).input(silent.id()), spec.input(b)],
        &[0, 1],
    );
    let wall = [
        [10; 8], BLACK, [11; 8], BLACK, [20; 8], BLACK, [21; 8], BLACK,
    ]
    .concat();
    assert_eq!(walls, [wall.clone(), wall]);
}

#[test]
fn flows_that_do_not_fit_are_refused_on_every_rank() {
    let cluster = Cluster::one_node(2);
    let domain = Domain::open(cluster.domain(0)).unwrap();
    let definitions = [
        Definition::video(48, 2, RATE),
        Definition::video(96, 2, RATE),
        Definition::video(48, 2, RATE).range(Range::Full),
        Definition::audio(1, Rate::hz(48_000)),
        Definition::audio(2, Rate::hz(48_000)),
        Definition::ancillary(RATE),
    ];
    let writers = definitions.map(|definition| {
        domain
            .writer(&definition.build().unwrap(), &WriterOptions::new())
            .unwrap()
    });
    let [narrow, wide, full, mono, stereo, data] = writers.each_ref().map(|writer| writer.id());
    each(cluster.join(), |group| {
        for (operation, columns, inputs, words) in [
            (
                Operation::AllReduce,
                1,
                [narrow, narrow],
                "cannot be summed",
            ),
            (
                Operation::AllReduce,
                1,
                [mono, stereo],
                "same number of channels",
            ),
            (Operation::AllGather, 1, [narrow, wide], "96x1"),
            (
                Operation::AllGather,
                1,
                [narrow, data],
                "takes v210, RGBA or audio",
            ),
            (Operation::AllGather, 1, [narrow, full], "FULL range"),
            (Operation::AllGather, 2, [mono, mono], "only video"),
            (Operation::Scatter, 1, [narrow, narrow], "only the root"),
            (Operation::Scan, 1, [mono, mono], "no scan"),
        ] {
            let spec = MediaSpec::new(operation)
                .columns(columns)
                .input(inputs[group.rank()]);
            assert_fails(group.media(&spec.output(FlowId::random())), words);
        }
    });
}

#[test]
fn with_no_input_at_all_the_timeout_names_one() {
    let cluster = Cluster::one_node(1);
    let spec = MediaSpec::new(Operation::AllGather).input(FlowId::random());
    let builder = cluster.builder(0).timeout(Duration::from_millis(100));
    let error = error_of(builder.media(&spec));
    assert!(
        matches!(error, Error::Flow(grainline::Error::NotFound { .. })),
        "{error}"
    );
}

#[test]
fn an_output_means_what_its_input_does() {
    let cluster = Cluster::one_node(1);
    let domain = Domain::open(cluster.domain(0)).unwrap();
    let hdr = Definition::video(720, 576, RATE).colorspace("bt2100-hlg");
    let surround = ChannelLayout::from_mask(0x3f).unwrap();
    for input in [
        hdr.range(Range::Full).pixel_aspect(64, 45),
        Definition::audio(6, Rate::hz(48_000)).channel_layout(surround),
    ] {
        let (input, output) = (input.build().unwrap(), FlowId::random());
        let _writer = domain.writer(&input, &WriterOptions::new()).unwrap();
        let spec = MediaSpec::new(Operation::Broadcast).input(input.id());
        let spec = spec.output(output).latency(Duration::ZERO);
        let mut exchange = cluster.builder(0).media(&spec).unwrap();
        let step = exchange.step().unwrap();
        assert!(!step.is_complete);
        assert_eq!(domain.definition(output).unwrap().difference(&input), None);
        if let Ok(reader) = domain.grain_reader(output) {
            assert!(reader.try_get(step.index).unwrap().to_vec().unwrap() == input.black_grain());
        }
    }
}

#[test]
fn an_output_that_is_removed_is_made_again() {
    let (cluster, [input, output]) = (Cluster::one_node(1), [(); 2].map(|()| FlowId::random()));
    let domain = Domain::open(cluster.domain(0)).unwrap();
    let _writer = pictures(&domain, input, 1, 10);
    let spec = MediaSpec::new(Operation::Broadcast).input(input);
    let mut exchange = cluster.builder(0).media(&spec.output(output)).unwrap();
    std::fs::remove_dir_all(domain.flow_path(output)).unwrap();
    let written = (0..50).find_map(|_| {
        let step = exchange.step().unwrap();
        assert!(step.is_complete);
        domain.grain_reader(output).ok()?.try_get(step.index).ok()
    });
    assert_eq!(written.unwrap().to_vec().unwrap(), lines_of(10, 0..1));
}

#[test]
fn samples_that_their_writer_lost_are_reported() {
    const SECOND: u64 = 48_000;
    let (cluster, rate) = (Cluster::one_node(1), Rate::hz(48_000));
    let domain = Domain::open(cluster.domain(0)).unwrap();
    let input = Definition::audio(1, rate).build().unwrap();
    let options = WriterOptions::new().history(Duration::from_secs(200));
    let writer = domain.sample_writer(&input, &options).unwrap();
    let spec = MediaSpec::new(Operation::Broadcast).input(input.id());
    let mut exchange = cluster
        .builder(0)
        .media(&spec.latency(Duration::from_secs(30)))
        .unwrap();
    let now = rate.current_index() / SECOND * SECOND;
    // The minute between these two samples reads as silence.
    for end in [now, now + 60 * SECOND] {
        writer.open(end, 1).unwrap().commit().unwrap();
    }
    assert!(!exchange.step().unwrap().is_complete);
    assert_eq!(Vec::from_iter(exchange.missing_inputs()), [input.id()]);
}
