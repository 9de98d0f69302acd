//! Keeps the root of a media exchange connected with every other rank.
//!
//! Each such pair is a group of its own, which a thread forms again whenever it ends. So a rank
//! that dies or is cut off disturbs no other, and can come back while others are away.

use std::sync::Arc;
use std::thread::JoinHandle;
use std::time::Duration;

use grainline::Interrupt;
use parking_lot::Mutex;

use super::MediaSpec;
use super::input_table::{InputTable, Rows};
use crate::error::{Error, Result};
use crate::group::Group;
use crate::layout::Layout;
use crate::live::Channel;
use crate::peers::Settings;

const POLL: Duration = Duration::from_millis(20);
const RETRY: Duration = Duration::from_millis(100);

/// What the threads and the rank's steps share.
pub(super) struct Connections {
    pub table: InputTable,
    /// Follows from the table.
    pub rows: Option<Rows>,
    /// New channels, with the rank at the other end and the rows that they were made for.
    pub opened: Vec<(usize, Rows, Channel)>,
    pub handshakes: usize,
    /// Until the rank has started, a failure ends it. After that, threads try again.
    pub started: bool,
    pub failure: Option<Error>,
}

impl Connections {
    pub fn learn(
        &mut self,
        other: &InputTable,
        is_newer: impl Fn(usize) -> bool,
        spec: &MediaSpec,
    ) -> Result<()> {
        self.table = self.table.merged(other, is_newer, spec)?;
        self.rows = self.table.rows();
        Ok(())
    }
}

pub(super) struct Connector {
    pub shared: Arc<Mutex<Connections>>,
    stop: Interrupt,
    threads: Vec<JoinHandle<()>>,
}

impl Connector {
    pub fn new(table: InputTable) -> Self {
        let connections = Connections {
            table,
            rows: None,
            opened: Vec::new(),
            handshakes: 0,
            started: false,
            failure: None,
        };
        Self {
            shared: Arc::new(Mutex::new(connections)),
            stop: Interrupt::new(),
            threads: Vec::new(),
        }
    }

    pub fn start(&mut self, settings: &Settings, spec: &MediaSpec) -> Result<()> {
        let mut settings = settings.clone().with_listener()?;
        settings.closing = self.stop.clone();
        // Only rank 0 has an address that all know, so it introduces them to another root.
        let has_part = |&other: &usize| {
            [other, spec.root].contains(&settings.rank)
                || settings.rank == 0 && settings.rendezvous.is_some()
        };
        for other in (0..settings.size)
            .filter(|&rank| rank != spec.root)
            .filter(has_part)
        {
            let pair = Pair {
                settings: settings.clone(),
                spec: spec.clone(),
                shared: Arc::clone(&self.shared),
                other,
            };
            let thread = grainline::os::spawn_without_signals("grainline-pair", move || pair.run());
            self.threads.push(thread.map_err(Error::Thread)?);
        }
        Ok(())
    }
}

impl Drop for Connector {
    fn drop(&mut self) {
        self.stop.raise();
        self.threads
            .drain(..)
            .for_each(|thread| drop(thread.join()));
    }
}

/// The root and one `other` rank.
struct Pair {
    settings: Settings,
    spec: MediaSpec,
    shared: Arc<Mutex<Connections>>,
    other: usize,
}

impl Pair {
    fn run(self) {
        let mut last_warning = String::new();
        loop {
            let outcome = self.connect_once();
            let started = self.shared.lock().started;
            match outcome {
                Ok(()) => last_warning.clear(),
                Err(Error::PeerLost { .. } | Error::PeerLeft { .. } | Error::Interrupted) => {}
                Err(error) if !started => self.shared.lock().failure = Some(error),
                Err(Error::TimedOut { .. }) => {}
                Err(error) if error.to_string() == last_warning => {}
                Err(error) => {
                    last_warning = error.to_string();
                    tracing::warn!("cannot connect rank {} to the root: {error}", self.other);
                }
            }
            if self.settings.closing.sleep(RETRY).is_err() {
                return;
            }
        }
    }

    /// Returns when the channel has been closed.
    fn connect_once(&self) -> Result<()> {
        let Some((group, ranks)) = self.meet()? else {
            return Ok(());
        };
        self.shared.lock().handshakes += 1;
        let opened = self.shake_hands(&group, ranks);
        self.shared.lock().handshakes -= 1;
        opened.map_err(|error| error.renumbered(&ranks))?;
        while group.has_exchanges() && self.settings.closing.sleep(POLL).is_ok() {}
        Ok(())
    }

    /// The pair's group, and the exchange's numbers for its ranks. `None` if this rank only
    /// introduced them.
    fn meet(&self) -> Result<Option<(Group, [usize; 2])>> {
        let (settings, root, other) = (&self.settings, self.spec.root, self.other);
        let pair = if other == 0 { [0, root] } else { [root, other] };
        let is_direct = pair[0] == 0 || settings.rendezvous.is_none();
        let ranks = if is_direct {
            &pair[..]
        } else {
            &[0, root, other]
        };
        let first = Settings {
            // No group of the user's has a plus in its name.
            name: format!("{}+{other}", settings.name),
            rank: ranks
                .iter()
                .position(|&rank| rank == settings.rank)
                .unwrap_or(0),
            size: ranks.len(),
            ..settings.clone()
        };
        let group = Group::join(first).map_err(|error| error.renumbered(ranks))?;
        if is_direct || settings.rank == 0 {
            return Ok(is_direct.then_some((group, pair)));
        }
        let group = group
            .reform(&[1, 2])
            .map_err(|error| error.renumbered(&pair))?;
        Ok(Some((group, pair)))
    }

    fn shake_hands(&self, group: &Group, ranks: [usize; 2]) -> Result<()> {
        let (spec, size) = (&self.spec, self.settings.size);
        let (root, other) = if ranks[0] == spec.root {
            (0, 1)
        } else {
            (1, 0)
        };
        let is_root = group.rank() == root;
        group.agree(Ok(format!("{}, among {size}", spec.shared_part())))?;
        let (format, rows) = loop {
            let own = self.shared.lock().table.clone();
            let tables = group.share(Ok(own))?;
            // Both ends work this out, and so agree on it.
            let table = tables[root].merged(&tables[other], |rank| rank == self.other, spec)?;
            let is_newer = |rank| (rank == self.other) == is_root;
            self.shared.lock().learn(&table, is_newer, spec)?;
            if let Some(complete) = table.format.clone().zip(table.rows()) {
                break complete;
            }
            (self.settings.closing.sleep(POLL)).map_err(|_| Error::Interrupted)?;
        };
        let live = spec.live(&format, &rows)?;
        let layout = Layout::new(&live, size, live.max_count)?;
        if let Some(mut channel) = Channel::open(group, (layout, self.other), [root, other])? {
            (channel.own_group, channel.aborts) = (Some(ranks), is_root);
            let far = ranks[1 - group.rank()];
            self.shared.lock().opened.push((far, rows, channel));
        }
        Ok(())
    }
}
