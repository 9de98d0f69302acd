//! Chooses an algorithm from topology, size and type, so that every rank chooses the same.
//!
//! `docs/performance/collectives.md` has the measurements behind the switch points.

use crate::spec::{Algorithm, Operation, Shape, Spec};
use crate::topology::Topology;

/// From this many bytes, three or more ranks fold in two shots on the host.
const HOST_TWO_SHOT_FROM: usize = 64 << 10;
/// The same, for ranks whose work on their devices can run at the same time.
const DEVICE_TWO_SHOT_FROM: usize = 1 << 20;
/// The same, for processes that take turns on one device: a second shot costs each a turn.
const TIME_SLICED_TWO_SHOT_FROM: usize = 256 << 20;
/// Below this block size, an all-to-all between nodes goes through the leaders both ways.
const AGGREGATED_BELOW: usize = 4 << 10;
/// From this block size, an all-to-all between nodes goes straight from rank to rank.
const PAIRWISE_FROM: usize = 64 << 10;

/// Where payloads live, as far as the choice depends on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Memory {
    Host,
    Device,
    /// Some device is used by more than one process.
    TimeSlicedDevice,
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
        Memory::TimeSlicedDevice if nodes == 1 => TIME_SLICED_TWO_SHOT_FROM,
        _ => HOST_TWO_SHOT_FROM,
    };
    match spec.operation {
        AllToAll if leaders_help && bytes < AGGREGATED_BELOW => Algorithm::Aggregated,
        AllToAll if leaders_help && bytes < PAIRWISE_FROM => Algorithm::Hierarchical,
        AllToAll => Algorithm::Pairwise,
        Barrier | AllGather | AllReduce if leaders_help => Algorithm::Hierarchical,
        Scan | ExclusiveScan if leaders_help && topology.runs().count() < ranks => {
            Algorithm::Hierarchical
        }
        Reduce | AllReduce if ranks > 2 && bytes >= two_shot_from => Algorithm::TwoShot,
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
            (Memory::Host, HOST_TWO_SHOT_FROM),
            (Memory::Device, DEVICE_TWO_SHOT_FROM),
            (Memory::TimeSlicedDevice, TIME_SLICED_TWO_SHOT_FROM),
        ] {
            let spec = |bytes| Spec::new(AllReduce, Element::U8, bytes);
            assert_eq!(choose(&spec(from - 1), &[0; 4], memory), OneShot);
            assert_eq!(choose(&spec(from), &[0; 4], memory), TwoShot);
            assert_eq!(choose(&spec(from), &[0; 2], memory), OneShot);
        }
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
