//! Chooses an algorithm from topology, size and type, so that every rank chooses the same.
//!
//! `docs/performance.md` says how the switch points were measured.

use crate::spec::{Algorithm, Operation, Shape, Spec};
use crate::topology::Topology;

/// Two shots pay on the host once they spare each rank this many bytes of reading.
const HOST_SAVING: usize = 32 << 10;
/// The size from which two ranks use them for an all-reduce on the host. They read as much as in
/// one shot, but each folds half.
const HOST_PAIR_FROM: usize = 128 << 10;
/// The same between nodes, where the second shot costs another round of messages.
const REMOTE_PAIR_FROM: usize = 2 << 20;
/// The size from which they are used by ranks whose devices work at the same time.
const DEVICE_TWO_SHOT_FROM: usize = 1 << 20;

/// Up to this size, a step on the host waits for the device twice where one on it would thrice.
const DEVICE_ON_HOST_UP_TO: usize = 16 << 10;
/// The same if processes share the device: most copies to and from the host need no turn.
const SHARED_DEVICE_ON_HOST_UP_TO: usize = 1 << 20;

/// Below this block size, an all-to-all between nodes goes through the leaders both ways.
const AGGREGATED_BELOW: usize = 64;
/// From this block size, an all-to-all between nodes goes straight from rank to rank.
const PAIRWISE_FROM: usize = 8 << 10;

/// Where payloads live, as far as the choice depends on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Memory {
    Host,
    Device,
    /// Some device is used by more than one process.
    TimeSlicedDevice,
}

/// Whether a device's arrays are better copied to the host, exchanged there, and copied back.
pub(crate) fn prefers_host(spec: &Spec, ranks: usize, memory: Memory) -> bool {
    let limit = match memory {
        Memory::TimeSlicedDevice => SHARED_DEVICE_ON_HOST_UP_TO,
        _ => DEVICE_ON_HOST_UP_TO,
    };
    spec.allow_host && spec.max_count * spec.element.size() * spec.operation.blocks(ranks) <= limit
}

pub(crate) fn select(spec: &Spec, topology: &Topology, memory: Memory) -> Algorithm {
    use Operation::*;
    if let Some(forced) = spec.algorithm {
        return forced;
    }
    let (ranks, nodes) = (topology.size(), topology.nodes().len());
    let bytes = match spec.shape {
        Shape::Blocks(_) => spec.max_count * spec.element.size() / ranks,
        _ => spec.max_count * spec.element.size(),
    };
    // Leaders help only where there are several nodes and some node has several ranks.
    let leaders_help = 1 < nodes && nodes < ranks && spec.may_regroup();
    let two_shot_from = match memory {
        Memory::Device if nodes == 1 => DEVICE_TWO_SHOT_FROM,
        // A second shot would cost every process another turn.
        Memory::TimeSlicedDevice if nodes == 1 => usize::MAX,
        // One shot reads each input whole, and two shots read two inputs' worth in all.
        _ => HOST_SAVING / ranks.saturating_sub(2).max(1),
    };
    let pair_from = if nodes == 1 {
        HOST_PAIR_FROM
    } else {
        REMOTE_PAIR_FROM
    };
    match spec.operation {
        AllToAll if leaders_help && bytes < AGGREGATED_BELOW => Algorithm::Aggregated,
        AllToAll if leaders_help && bytes < PAIRWISE_FROM => Algorithm::Hierarchical,
        AllToAll => Algorithm::Pairwise,
        // One process folds for all in a single turn, and in the same order.
        AllReduce if memory == Memory::TimeSlicedDevice && nodes == 1 => Algorithm::Hierarchical,
        Barrier | AllGather | AllReduce if leaders_help => Algorithm::Hierarchical,
        Scan | ExclusiveScan if leaders_help && topology.runs().count() < ranks => {
            Algorithm::Hierarchical
        }
        Reduce | AllReduce if ranks > 2 && bytes >= two_shot_from => Algorithm::TwoShot,
        AllReduce if ranks == 2 && memory == Memory::Host && bytes >= pair_from => {
            Algorithm::TwoShot
        }
        _ => Algorithm::OneShot,
    }
}

#[cfg(test)]
mod tests {
    use grainline::payload::{Element, Operator};

    use super::*;
    use Algorithm::*;
    use Operation::*;

    fn choose(spec: &Spec, hosts: &[u8], memory: Memory) -> Algorithm {
        select(spec, &Topology::from_hosts(hosts), memory)
    }

    #[test]
    fn all_reduce_switches_by_size_and_memory() {
        for (memory, from) in [
            (Memory::Host, HOST_SAVING / 2),
            (Memory::Device, DEVICE_TWO_SHOT_FROM),
        ] {
            let spec = |bytes| Spec::new(AllReduce, Element::U8, bytes);
            assert_eq!(choose(&spec(from - 1), &[0; 4], memory), OneShot);
            assert_eq!(choose(&spec(from), &[0; 4], memory), TwoShot);
            assert_eq!(choose(&spec(from), &[0; 2], memory), OneShot);
        }
    }

    #[test]
    fn two_ranks_share_a_large_fold_on_the_host_only() {
        let spec = |bytes| Spec::new(AllReduce, Element::U8, bytes);
        for (hosts, from) in [([0, 0], HOST_PAIR_FROM), ([0, 1], REMOTE_PAIR_FROM)] {
            assert_eq!(choose(&spec(from - 1), &hosts, Memory::Host), OneShot);
            assert_eq!(choose(&spec(from), &hosts, Memory::Host), TwoShot);
            assert_eq!(choose(&spec(1 << 30), &hosts, Memory::Device), OneShot);
        }
    }

    #[test]
    fn processes_on_one_device_leave_the_fold_to_one_of_them() {
        let spec = |operation| Spec::new(operation, Element::F32, 1 << 26);
        assert_eq!(
            choose(&spec(AllReduce), &[0; 4], Memory::TimeSlicedDevice),
            Hierarchical
        );
        assert_eq!(
            choose(&spec(Reduce), &[0; 4], Memory::TimeSlicedDevice),
            OneShot
        );
    }

    #[test]
    fn float_sums_are_regrouped_only_on_request() {
        for operation in [AllReduce, Scan, ExclusiveScan] {
            let spec = Spec::new(operation, Element::F32, 8);
            let on_two_nodes = |spec: Spec| choose(&spec, &[0, 0, 1, 1], Memory::Host);
            assert_eq!(on_two_nodes(spec.clone()), OneShot);
            assert_eq!(
                on_two_nodes(spec.clone().operator(Operator::Max)),
                Hierarchical
            );
            assert_eq!(on_two_nodes(spec.regroup_floats()), Hierarchical);
        }
    }

    #[test]
    fn all_to_all_switches_by_block_size_between_nodes() {
        for (bytes, expected) in [
            (AGGREGATED_BELOW - 1, Aggregated),
            (AGGREGATED_BELOW, Hierarchical),
            (PAIRWISE_FROM, Pairwise),
        ] {
            let spec = Spec::new(AllToAll, Element::U8, bytes);
            assert_eq!(choose(&spec, &[0, 0, 1, 1], Memory::Host), expected);
            assert_eq!(choose(&spec, &[0, 1, 2, 3], Memory::Host), Pairwise);
            assert_eq!(choose(&spec, &[0; 4], Memory::Host), Pairwise);
        }
    }
}
