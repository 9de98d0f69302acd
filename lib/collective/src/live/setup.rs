//! Making a live exchange: a channel each way that is needed between the root and every other rank.

use grainline::payload::Element;

use super::channel::{ChannelReceiver, ChannelSender, HEADER};
use super::{LiveExchange, Missing};
use crate::error::{Result, require};
use crate::exchange::Exchange;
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
        let channel = |from: usize, to: usize, len: usize| -> Result<Option<Exchange>> {
            self.exchange_among(
                &Spec::new(Broadcast, Element::U8, HEADER + len).depth(spec.depth),
                &[from, to],
            )
        };
        let mut receivers: Vec<_> = (0..ranks).map(|_| None).collect();
        let mut senders: Vec<_> = (0..ranks).map(|_| None).collect();
        for rank in (0..ranks).filter(|&rank| rank != root) {
            let up = (!matches!(operation, Broadcast | Scatter))
                .then(|| (rank, root, layout.input_len(rank)));
            let down = (!matches!(operation, Gather | Reduce))
                .then(|| (root, rank, layout.output_len(rank)));
            for (from, to, len) in up.into_iter().chain(down) {
                match channel(from, to, len)? {
                    Some(exchange) if self.rank() == from => {
                        senders[to] = Some(ChannelSender::new(exchange))
                    }
                    Some(exchange) => receivers[from] = Some(ChannelReceiver::new(exchange)),
                    None => {}
                }
            }
        }
        Ok(LiveExchange {
            spec: spec.clone(),
            missing,
            rank: self.rank(),
            receivers,
            senders,
            last_index: None,
            dropped: 0,
        })
    }
}
