//! The live policy, on bare blocks and on ordinary flows.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use grainline::{Definition, Domain, FlowId, PixelFormat, Rate, WriterOptions};
use grainline_collective::{Element, Error, LiveExchange, MediaSpec, Missing, Operation, Spec};
use grainline_test_support::{DEADLINE, Process, role, role_command};

use crate::cluster::{Cluster, assert_fails, each, error_of, join_from_environment};

const BRIEF: Duration = Duration::from_millis(30);

fn live(cluster: &Cluster, operation: Operation, missing: Missing) -> Vec<LiveExchange> {
    each(cluster.join(), |group| {
        group
            .live(
                &Spec::new(operation, Element::I32, 1).depth(2),
                missing.clone(),
            )
            .unwrap()
    })
}

/// The output and its contributors.
fn step(
    end: &mut LiveExchange,
    index: u64,
    input: Option<&[i32]>,
    timeout: Duration,
) -> (Vec<i32>, Vec<usize>) {
    let mut output = vec![-1; end.output_len() / 4];
    let contributors = end
        .step(index, input, &mut output, timeout)
        .unwrap()
        .contributors()
        .collect();
    (output, contributors)
}

#[test]
fn every_operation_when_all_are_there() {
    use Operation::*;
    let cluster = Cluster::new(&[0, 0, 1]);
    for (operation, outputs) in [
        (Broadcast, [&[1][..], &[1], &[1]]),
        (Scatter, [&[1], &[2], &[3]]),
        (Gather, [&[1, 11, 21], &[], &[]]),
        (AllGather, [&[1, 11, 21], &[1, 11, 21], &[1, 11, 21]]),
        (Reduce, [&[33], &[], &[]]),
        (AllReduce, [&[33], &[33], &[33]]),
    ] {
        // The ends are kept until all have finished.
        each(
            live(&cluster, operation, Missing::Last)
                .iter_mut()
                .enumerate(),
            |(rank, end)| {
                let input: Vec<_> = (1..=end.input_len() as i32 / 4)
                    .map(|value| value + 10 * rank as i32)
                    .collect();
                assert_eq!(
                    step(end, 7, Some(&input), DEADLINE).0,
                    outputs[rank],
                    "{operation}"
                );
            },
        );
    }
}

#[test]
fn the_root_decides_who_was_late_and_all_get_the_same_sum() {
    let cluster = Cluster::one_node(3);
    let [root, prompt, late] =
        &mut live(&cluster, Operation::AllReduce, Missing::Fill(vec![0]))[..]
    else {
        panic!()
    };
    // Before the root has run, the deadline leaves rank 1 with silence and no contributors.
    assert_eq!(step(prompt, 0, Some(&[10]), BRIEF), (vec![0], vec![]));
    assert_eq!(step(root, 0, Some(&[1]), BRIEF), (vec![11], vec![0, 1]));
    assert_eq!(
        step(late, 0, Some(&[100]), DEADLINE),
        (vec![11], vec![0, 1])
    );
    // Its late input for index 0 must not leak into index 1.
    let results = each(
        [(root, Some([2])), (prompt, None), (late, Some([200]))],
        |(end, input)| step(end, 1, input.as_ref().map(|input| &input[..]), DEADLINE),
    );
    assert_eq!(results, vec![(vec![202], vec![0, 2]); 3]);
}

#[test]
fn a_missing_block_is_filled_or_left() {
    let cluster = Cluster::one_node(2);
    for (missing, expected) in [
        (Missing::Fill(vec![1, 0]), 0x0001_0001),
        (Missing::Last, -1),
    ] {
        let mut ends = live(&cluster, Operation::Gather, missing);
        assert_eq!(
            step(&mut ends[0], 5, Some(&[4]), BRIEF),
            (vec![4, expected], vec![0])
        );
        assert_fails(
            ends[0].step(5, Some(&[4]), &mut [0, 0], BRIEF),
            "does not come after",
        );
    }
}

#[test]
fn the_writer_goes_on_and_a_slow_consumer_is_told() {
    let cluster = Cluster::one_node(2);
    let [root, slow] = &mut live(&cluster, Operation::Broadcast, Missing::Last)[..] else {
        panic!()
    };
    (0..5).for_each(|index| drop(step(root, index, Some(&[index as i32]), DEADLINE)));
    assert_eq!(step(slow, 1, None, DEADLINE), (vec![1], vec![0]));
    assert_eq!(step(slow, 4, None, BRIEF), (vec![-1], vec![]));
    step(root, 5, Some(&[5]), DEADLINE);
    let mut output = [0];
    assert_eq!(
        (
            slow.step(5, None, &mut output, DEADLINE).unwrap().dropped(),
            output
        ),
        (3, [5])
    );
}

#[test]
fn only_the_death_of_the_root_ends_it() {
    let spec = Spec::new(Operation::AllReduce, Element::I32, 1);
    if role("victim").is_some() {
        let _end = join_from_environment().live(&spec, Missing::Last).unwrap();
        println!("in position");
        return std::thread::sleep(3 * DEADLINE);
    }
    for (cluster, victim) in [
        (Cluster::one_node(3), 1),
        (Cluster::new(&[0, 1, 1]), 1),
        (Cluster::new(&[0, 0, 1]), 0),
    ] {
        let mut process = Process::spawn(cluster.place(&mut role_command("victim", ""), victim));
        let survivors = (0..3).filter(|&rank| rank != victim);
        let mut ends = each(survivors, |rank| {
            cluster
                .builder(rank)
                .join()
                .unwrap()
                .live(&spec, Missing::Last)
                .unwrap()
        });
        process.wait_for_stdout("in position");
        process.kill();
        each(&mut ends, |end| {
            if victim == 0 {
                let error = error_of(end.step(0, Some(&[1]), &mut [0], DEADLINE));
                return assert!(matches!(error, Error::PeerLost { rank: 0, .. }), "{error}");
            }
            (0..10).for_each(|index| {
                assert_eq!(
                    step(end, index, Some(&[4]), DEADLINE),
                    (vec![8], vec![0, 2])
                )
            });
        });
        drop(ends);
        cluster.assert_clean();
    }
}

#[test]
fn the_root_outlives_a_rank_that_blames_another() {
    let cluster = Cluster::one_node(3);
    let spec = Spec::new(Operation::Reduce, Element::I32, 1);
    let mut groups = cluster.join();
    let mut ends = each(&groups, |group| group.live(&spec, Missing::Last).unwrap());
    drop((ends.pop(), groups.pop()));
    assert_fails(groups[1].barrier(), "rank 2 has left");
    assert_eq!(
        step(&mut ends[0], 0, Some(&[4]), DEADLINE),
        (vec![4], vec![0])
    );
}

/// Slow enough that grains written beforehand cover a loaded machine's delays.
const RATE: Rate = Rate::hz(5);
const AHEAD: u64 = 400;

/// A flow of RGBA pictures two pixels wide, whose bytes are `seed` plus their line's number.
fn pictures(domain: &Domain, lines: u32, seed: u8) -> (FlowId, grainline::GrainWriter) {
    let definition = Definition::video(2, lines, RATE)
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
    (definition.id(), writer)
}

fn lines_of(seed: u8, lines: std::ops::Range<u8>) -> Vec<u8> {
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
    let (source, _writer) = pictures(&Domain::open(cluster.domain(0)).unwrap(), 5, 10);
    let spec = MediaSpec::new(Operation::Scatter);
    let bands = first_results(&cluster, vec![spec.clone().input(source), spec], &[0]);
    assert_eq!(bands, [lines_of(10, 0..3), lines_of(10, 3..5)]);
}

#[test]
fn pictures_are_gathered_in_a_grid_with_black_for_the_silent_one() {
    let cluster = Cluster::one_node(2);
    let domain = Domain::open(cluster.domain(0)).unwrap();
    let [(a, _a), (b, _b)] = [10, 20].map(|seed| pictures(&domain, 2, seed));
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
    let black = [0, 0, 0, 255, 0, 0, 0, 255];
    let wall = [
        [10; 8], black, [11; 8], black, [20; 8], black, [21; 8], black,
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
        Definition::video(50, 2, RATE),
        Definition::audio(1, Rate::hz(48_000)),
        Definition::audio(2, Rate::hz(48_000)),
        Definition::ancillary(RATE),
    ];
    let writers = definitions.map(|definition| {
        domain
            .writer(&definition.build().unwrap(), &WriterOptions::new())
            .unwrap()
    });
    let [narrow, wide, odd, mono, stereo, data] = writers.each_ref().map(|writer| writer.id());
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
            (Operation::AllGather, 1, [narrow, wide], "96 wide"),
            (
                Operation::AllGather,
                1,
                [narrow, data],
                "takes v210, RGBA or audio",
            ),
            (Operation::AllGather, 2, [odd, odd], "6 divides"),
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
fn all_missing_inputs_share_one_timeout() {
    const TIMEOUT: Duration = Duration::from_secs(2);
    let cluster = Cluster::one_node(1);
    let group = cluster.builder(0).timeout(TIMEOUT).join().unwrap();
    let inputs = [(); 3].map(|()| Definition::video(48, 2, RATE).build().unwrap());
    let spec = MediaSpec::new(Operation::Gather).output(FlowId::random());
    let spec = inputs
        .iter()
        .map(Definition::id)
        .fold(spec, MediaSpec::input);
    std::thread::scope(|threads| {
        // Each flow comes well within the timeout of the one before, and the last long after all.
        let late = threads.spawn(|| {
            inputs.each_ref().map(|definition| {
                std::thread::sleep(TIMEOUT * 2 / 3);
                group
                    .domain()
                    .writer(definition, &WriterOptions::new())
                    .unwrap()
            })
        });
        let error = error_of(group.media(&spec));
        assert!(
            matches!(error, Error::Flow(grainline::Error::NotFound { .. })),
            "{error}"
        );
        late.join().unwrap();
    });
}
