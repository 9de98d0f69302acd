//! Making a live exchange: a channel between the root and every other rank.

use super::{Channel, LiveExchange, Missing};
use crate::error::{Result, require};
use crate::group::Group;
use crate::layout::Layout;
use crate::spec::{Operation, Shape, Spec};

impl Group {
    /// Makes an exchange with the live policy. Collective.
    ///
    /// It does broadcast, gather, scatter, all-gather, reduce and all-reduce in host memory, and
    /// every step has the specification's largest count. It ends only if the root does.
    pub fn live(&self, spec: &Spec, missing: Missing) -> Result<LiveExchange> {
        use Operation::*;
        let (operation, root, ranks) = (spec.operation, spec.root, self.size());
        let acceptable = || {
            let supported = matches!(
                operation,
                Broadcast | Gather | Scatter | AllGather | Reduce | AllReduce
            );
            require!(supported, "there is no live {operation}");
            require!(spec.device.is_none(), "a live exchange is in host memory");
            require!(
                spec.algorithm.is_none(),
                "a live exchange has only one algorithm"
            );
            require!(
                !matches!(spec.shape, Shape::Segments(_)),
                "a live exchange has no segmented form"
            );
            require!(
                missing != Missing::Fill(Vec::new()),
                "the pattern for missing blocks is empty"
            );
            spec.validate(ranks)
        };
        self.agree(
            acceptable().map(|()| format!("a live {}, through rank {root}", spec.fingerprint())),
        )?;
        let layout = Layout::new(spec, ranks, spec.max_count)?;
        let mut live = LiveExchange::new(spec.clone(), missing, self.rank(), ranks);
        for rank in (0..ranks).filter(|&rank| rank != root) {
            let far = if self.rank() == root { rank } else { root };
            if let Some(channel) = Channel::open(self, (layout, rank), [root, rank])? {
                live.channels[far] = Some(channel);
            }
        }
        Ok(live)
    }
}
