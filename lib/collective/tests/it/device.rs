//! Exchanges in device memory: on the test backend, and on CUDA where there is a GPU.

use grainline::payload::Device;
use grainline_collective::{Algorithm, Element, Group, Operation, Spec};
use grainline_test_support::DEADLINE;

use crate::cluster::{Cluster, assert_fails, device, each};
use crate::failure::{self, Phase};
use crate::matrix::{self, Extent};

fn every_case(backend: &str, extent: Extent) {
    for ranks in 1..=8 {
        Cluster::one_node(ranks)
            .run(|group| matrix::check(&group, Some(device(backend, 0)), extent));
    }
    Cluster::one_node(3).run(|group| {
        matrix::check_tables(&group, Some(device(backend, 0)));
        assert_eq!(
            matrix::check_large(&group, Some(device(backend, 0)), 300_001),
            Algorithm::TwoShot
        );
    });
}

/// Inputs written on the caller's stream, outputs inside the caller's allocation, and results
/// that the caller's stream reads after the call has returned.
fn streams_and_registered_outputs(device: Device) {
    const BYTES: usize = 100_000;
    Cluster::one_node(3).run(|group| {
        let exchange = |operation| {
            group
                .exchange(
                    &Spec::new(operation, Element::U8, BYTES)
                        .depth(2)
                        .device(device),
                )
                .unwrap()
        };
        let (sum, gather) = (
            exchange(Operation::AllReduce),
            exchange(Operation::AllGather),
        );
        let (stream, buffer) = (device.stream().unwrap(), device.alloc(12 * BYTES).unwrap());
        let block = |index: usize| buffer.region().slice(index * BYTES, BYTES);
        let filled = |exchange: &grainline_collective::Exchange, value: u8| {
            let mut loan = exchange.loan(BYTES, DEADLINE).unwrap();
            assert_fails(loan.as_mut::<u8>(), "device memory is no slice");
            // SAFETY: the step waits for the stream.
            unsafe { stream.fill(loan.region(), value) }.unwrap();
            loan.after(&stream).unwrap();
            loan
        };
        // SAFETY: the buffer outlives the steps and the stream's work.
        unsafe {
            group.register(buffer.region()).unwrap();
            for step in 0..5 {
                let mut loan = filled(&sum, step as u8 + group.rank() as u8);
                loan.output(block(step)).unwrap();
                loan.start().unwrap().wait(DEADLINE).unwrap();

                let outcome = filled(&gather, 10 * step as u8 + group.rank() as u8)
                    .run()
                    .unwrap();
                stream
                    .copy(block(5 + step), outcome.parts().nth(2).unwrap().region)
                    .unwrap();
                outcome.release_after(&stream).unwrap();
            }
            stream.fill(block(10), 7).unwrap();
            sum.run_regions(BYTES, block(10), block(11), Some(&stream))
                .unwrap();
            sum.run_regions(BYTES, block(11), block(11), None).unwrap();
        }
        group.deregister(buffer.region()).unwrap();
        let mut bytes = vec![0; 12 * BYTES];
        stream.download(&mut bytes, &buffer, 0).unwrap();
        assert!(
            bytes
                == [3, 6, 9, 12, 15, 2, 12, 22, 32, 42, 7, 63]
                    .map(|value| vec![value; BYTES])
                    .concat()
        );
    });
}

/// One rank's input comes from a kernel, which this test stands for.
#[test]
fn a_step_waits_for_every_mark_of_a_kernel() {
    Cluster::one_node(2).run(|group| {
        let (device, value) = (device("test", 0), group.rank() as u8 + 1);
        let (stream, spec) = (
            device.stream().unwrap(),
            Spec::new(Operation::AllReduce, Element::U8, 64),
        );
        let exchange = group.exchange(&spec.device(device)).unwrap();
        let mut loan = exchange.loan(64, DEADLINE).unwrap();
        let (input, handle) = (loan.region(), loan.kernel_writer(2).unwrap());
        assert_eq!((handle.payload, handle.slices), (input.address(), 64));
        // SAFETY: the test backend maps the marks at their host address.
        let mark = |part| unsafe {
            (handle.marks as *mut u64)
                .add(part)
                .write_volatile(handle.token)
        };
        mark(1);
        let mut pending = loan.start().unwrap();
        assert!(pending.wait(std::time::Duration::from_millis(50)).is_err());
        // SAFETY: the step has the slot until it is marked.
        unsafe { stream.fill(input, value) }.unwrap();
        stream.synchronize().unwrap();
        mark(0);
        let (outcome, result) = (
            pending.wait(DEADLINE).unwrap(),
            device.alloc_host(64).unwrap(),
        );
        // SAFETY: both outlive the copy.
        unsafe {
            result
                .region()
                .copy_from(outcome.parts().next().unwrap().region)
        }
        .unwrap();
        assert_eq!(result.bytes(), [3; 64]);
    });
}

fn in_place_with_the_host_allowed(group: &Group, device: Device, count: usize, on_host: bool) {
    let spec = Spec::new(Operation::AllReduce, Element::U8, count).device(device);
    let exchange = group.exchange(&spec.allow_host()).unwrap();
    let slot = exchange.loan(count, DEADLINE).unwrap().region();
    assert_eq!(slot.location().is_none(), on_host);
    let (stream, array) = (device.stream().unwrap(), device.alloc(count).unwrap());
    let (region, mut result) = (array.region(), vec![0; count]);
    for step in 0..6 {
        // SAFETY: the array outlives the step, which follows the fill.
        unsafe {
            stream.fill(region, step + group.rank() as u8).unwrap();
            (exchange.run_regions(count, region, region, Some(&stream))).unwrap();
        }
        stream.download(&mut result, &array, 0).unwrap();
        assert_eq!(result, vec![3 * step + 3; count]);
    }
}

/// Three processes, so that payloads are really imported.
fn across_processes(backend: &str) {
    use grainline_test_support::{Process, role, role_command};
    let work = |group: Group| {
        matrix::check(&group, Some(device(backend, 0)), Extent::Algorithms);
        // They take turns on the device, so one of them folds for all.
        assert_eq!(
            matrix::check_large(&group, Some(device(backend, 0)), 300_001),
            Algorithm::Hierarchical
        );
        for (count, on_host) in [(3, true), (100_001, true), (1_100_001, false)] {
            in_place_with_the_host_allowed(&group, device(backend, 0), count, on_host);
        }
    };
    if role("rank").is_some() {
        return work(crate::cluster::join_from_environment());
    }
    let cluster = Cluster::one_node(3);
    let others =
        [1, 2].map(|rank| Process::spawn(cluster.place(&mut role_command("rank", ""), rank)));
    work(cluster.builder(0).join().unwrap());
    others
        .into_iter()
        .for_each(|mut process| drop(process.wait().success()));
    cluster.assert_clean();
}

fn killed(backend: &str) {
    if !failure::is_victim() {
        failure::kill(&Cluster::one_node(3), 1, Phase::Started, backend);
        failure::kill(&Cluster::one_node(3), 0, Phase::HoldingResults, backend);
    }
}

fn across_nodes(backend: &str, ordinals: [u32; 2]) {
    Cluster::new(&[0, 0, 1]).run(|group| {
        let device = device(backend, ordinals[group.topology().node_of(group.rank())]);
        matrix::check(&group, Some(device), Extent::Algorithms);
        matrix::check_large(&group, Some(device), 300_001);
    });
}

#[test]
fn one_to_eight_ranks() {
    every_case("test", Extent::Algorithms);
}

#[test]
#[ignore = "needs a few minutes"]
fn full_only_every_type() {
    every_case("test", Extent::Types);
}

#[test]
fn callers_streams_and_allocations() {
    streams_and_registered_outputs(device("test", 0));
}

#[test]
fn a_rank_may_leave_while_another_ranks_stream_reads_the_last_result() {
    use grainline_test_support::{Process, role, role_command};
    if role("slow").is_none() {
        let mut command = role_command("slow", "");
        let mut process = Process::spawn(command.env("GRAINLINE_TEST_DELAY_US", "30000"));
        return drop(process.wait().success());
    }
    let (cluster, device) = (Cluster::one_node(2), device("test", 0));
    let spec = Spec::new(Operation::AllGather, Element::U8, 8).device(device);
    let mut ends = crate::api::ends(&cluster, &spec);
    let mut outcomes = each(&ends, |end| end.loan(8, DEADLINE).unwrap().run().unwrap());
    drop((outcomes.pop(), ends.pop()));
    let (stream, buffer) = (device.stream().unwrap(), device.alloc(8).unwrap());
    for _ in 0..10 {
        // SAFETY: the stream is waited for while the buffer lives.
        unsafe { stream.fill(buffer.region(), 1) }.unwrap();
    }
    outcomes.remove(0).release_after(&stream).unwrap();
    stream.synchronize().unwrap();
    // Had the exchange ended, it would also have failed the ranks still in that step.
    drop(ends[0].loan(8, DEADLINE).unwrap());
}

#[test]
fn ranks_in_processes() {
    across_processes("test");
}

#[test]
fn a_rank_is_killed() {
    killed("test");
}

#[test]
fn one_node_stages_and_the_other_sends_directly() {
    across_nodes("test", [0, 2]);
}

#[test]
fn ranks_on_peer_devices() {
    Cluster::one_node(2)
        .run(|group| matrix::check_large(&group, Some(device("test", group.rank() as u32)), 1000));
}

#[test]
fn devices_that_are_no_peers_go_through_host_memory() {
    for placement in [[0, 0, 0], [0, 0, 1]] {
        Cluster::new(&placement).run(|group| {
            let device = Some(device("test", [0, 2, 3][group.rank()]));
            matrix::check(&group, device, Extent::Algorithms);
            matrix::check_tables(&group, device);
            matrix::check_large(&group, device, 300_001);
        });
    }
}

#[test]
fn ranks_that_each_see_only_their_own_device() {
    use grainline_test_support::{Process, role, role_command};
    if role("rank").is_some() {
        let group = crate::cluster::join_from_environment();
        return matrix::check(&group, Some(device("test", 0)), Extent::Algorithms);
    }
    let cluster = Cluster::one_node(2);
    let start = |rank: usize| {
        let mut command = role_command("rank", "");
        command.env("GRAINLINE_TEST_DEVICES", rank.to_string());
        Process::spawn(cluster.place(&mut command, rank))
    };
    for mut process in [0, 1].map(start) {
        process.wait().success();
    }
    cluster.assert_clean();
}

#[test]
fn a_callers_buffers_may_be_on_another_device() {
    Cluster::one_node(2).run(|group| {
        let (own, other) = (device("test", 0), device("test", 2));
        let spec = Spec::new(Operation::AllReduce, Element::U8, 100).device(own);
        let (stream, mut sum) = (other.stream().unwrap(), [0; 100]);
        let [input, output] = [(); 2].map(|()| other.alloc(100).unwrap());
        stream
            .upload(&input, 0, &[group.rank() as u8 + 1; 100])
            .unwrap();
        let exchange = group.exchange(&spec).unwrap();
        // SAFETY: both buffers outlive the call.
        unsafe { exchange.run_regions(100, input.region(), output.region(), None) }.unwrap();
        stream.download(&mut sum, &output, 0).unwrap();
        assert_eq!(sum, [3; 100]);
    });
}

#[test]
fn a_rank_on_the_host_beside_one_on_a_device_is_refused() {
    let (cluster, spec) = (
        Cluster::one_node(2),
        Spec::new(Operation::AllGather, Element::U8, 8),
    );
    let on = |ordinal| spec.clone().device(device("test", ordinal));
    each(cluster.join(), |group| {
        assert_fails(
            group.exchange(&if group.rank() == 0 {
                on(0)
            } else {
                spec.clone()
            }),
            "on the host",
        );
        group.barrier().unwrap();
    });
    cluster.assert_clean();
}

mod needs_gpu {
    use super::*;

    #[test]
    #[ignore = "needs a GPU"]
    fn one_to_eight_ranks() {
        every_case("cuda", Extent::Types);
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn callers_streams_and_allocations() {
        streams_and_registered_outputs(device("cuda", 0));
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn ranks_in_processes() {
        across_processes("cuda");
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn a_rank_is_killed() {
        killed("cuda");
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn two_nodes() {
        across_nodes("cuda", [0, 0]);
    }
}
