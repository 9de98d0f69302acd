//! Which ranks share a node.

/// The placement of a group's ranks. Ranks that share a domain on one machine form a node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Topology {
    node_of: Vec<usize>,
    /// Each node's ranks in ascending order; nodes are ordered by their first rank.
    nodes: Vec<Vec<usize>>,
}

impl Topology {
    /// Groups ranks by a value that is equal for those on one node.
    pub(crate) fn from_hosts<T: PartialEq>(hosts: &[T]) -> Self {
        let mut nodes: Vec<Vec<usize>> = Vec::new();
        let mut node_of = Vec::with_capacity(hosts.len());
        for (rank, host) in hosts.iter().enumerate() {
            let known = nodes.iter().position(|ranks| hosts[ranks[0]] == *host);
            let node = known.unwrap_or(nodes.len());
            if known.is_none() {
                nodes.push(Vec::new());
            }
            nodes[node].push(rank);
            node_of.push(node);
        }
        Self { node_of, nodes }
    }

    /// The number of ranks.
    pub fn size(&self) -> usize {
        self.node_of.len()
    }

    /// The ranks of each node, in ascending order. The first of each is its leader.
    pub fn nodes(&self) -> &[Vec<usize>] {
        &self.nodes
    }

    /// The index of a rank's node. Panics if there is no such rank.
    pub fn node_of(&self, rank: usize) -> usize {
        self.node_of[rank]
    }

    /// The ranks on the same node as `rank`, itself included.
    pub(crate) fn neighbours(&self, rank: usize) -> &[usize] {
        &self.nodes[self.node_of[rank]]
    }

    pub(crate) fn local_rank(&self, rank: usize) -> usize {
        self.neighbours(rank).partition_point(|&other| other < rank)
    }

    /// The stretches of consecutive ranks that share a node. A scan may only combine these.
    pub(crate) fn runs(&self) -> impl Iterator<Item = std::ops::Range<usize>> {
        self.node_of.chunk_by(|a, b| a == b).scan(0, |end, run| {
            *end += run.len();
            Some(*end - run.len()..*end)
        })
    }

    /// The placement of some of the ranks, numbered by their position in `members`.
    pub(crate) fn subset(&self, members: &[usize]) -> Self {
        Self::from_hosts(&Vec::from_iter(members.iter().map(|&r| self.node_of[r])))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn interleaved_ranks_form_nodes_and_runs() {
        let topology = Topology::from_hosts(&["b", "b", "a", "b", "c"]);
        assert_eq!(topology.nodes(), [vec![0, 1, 3], vec![2], vec![4]]);
        assert_eq!(topology.local_rank(3), 2);
        assert_eq!(
            topology.runs().collect::<Vec<_>>(),
            [0..2, 2..3, 3..4, 4..5]
        );
        assert_eq!(topology.subset(&[2, 3, 0]).nodes(), [vec![0], vec![1, 2]]);
    }
}
