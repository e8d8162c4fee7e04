//! A thread that changes and reads the kernel's tables, so that a slow `nft` does not stall detection.

use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Instant;

use flowwarden_detect::BlockTarget;

use crate::nftables::{self, Layer};
use crate::{Error, Result};

/// A block with its remaining seconds.
pub type TimedBlock = (BlockTarget, u64);

pub enum Request {
    /// Adds a block at `layer`, and at the other layer too if that has a table.
    Add {
        block: TimedBlock,
        layer: Layer,
    },
    Remove(Vec<BlockTarget>),
    /// Lists the blocks. A table that is missing or has lost rules is installed again, with the `expected` blocks.
    Synchronize {
        expected: Vec<TimedBlock>,
        has_bridge: bool,
    },
}

pub enum Reply {
    Added(BlockTarget, Result<()>),
    Removed(Vec<BlockTarget>, Result<()>),
    Synchronized(Result<KernelState>),
}

pub struct KernelState {
    pub blocks: Vec<TimedBlock>,
    /// Whether a table had to be restored.
    pub was_restored: bool,
}

/// Executes requests in order, and replies in the same order.
pub struct Enforcer {
    requests: Sender<Request>,
    replies: Receiver<Reply>,
    outstanding_count: usize,
}

impl Enforcer {
    /// Installs the tables, keeping the blocks of existing ones, and starts the thread.
    pub fn start(has_bridge: bool) -> Result<Self> {
        nftables::install_table(Layer::Ip, &[])?;
        let mut tables = Tables { layers: vec![Layer::Ip], has_tried_bridge: false, was_reinstalled: false };
        tables.install_bridge_once(has_bridge, &[]);
        let ((requests, incoming), (outgoing, replies)) = (channel(), channel());
        std::thread::spawn(move || incoming.into_iter().try_for_each(|request| outgoing.send(tables.execute(request))));
        Ok(Self { requests, replies, outstanding_count: 0 })
    }

    pub fn submit(&mut self, request: Request) {
        self.outstanding_count += usize::from(self.requests.send(request).is_ok());
    }

    pub fn is_idle(&self) -> bool {
        self.outstanding_count == 0
    }

    /// The next reply, if a request is outstanding and is answered by `deadline`.
    pub fn receive_reply(&mut self, deadline: Instant) -> Option<Reply> {
        let timeout = (!self.is_idle()).then(|| deadline.saturating_duration_since(Instant::now()))?;
        self.replies.recv_timeout(timeout).ok().inspect(|_| self.outstanding_count -= 1)
    }
}

struct Tables {
    /// The layers that have a table.
    layers: Vec<Layer>,
    has_tried_bridge: bool,
    /// Whether a table was installed again without the earlier blocks.
    was_reinstalled: bool,
}

impl Tables {
    fn execute(&mut self, request: Request) -> Reply {
        match request {
            Request::Add { block, layer } => Reply::Added(block.0, self.add_block(block, layer)),
            Request::Remove(targets) => {
                let removed = nftables::remove_blocks(&targets);
                Reply::Removed(targets, removed)
            }
            Request::Synchronize { expected, has_bridge } => {
                self.install_bridge_once(has_bridge, &expected);
                Reply::Synchronized(self.synchronize(&expected))
            }
        }
    }

    /// A kernel may lack the bridge family. That is reported when a block needs it.
    fn install_bridge_once(&mut self, has_bridge: bool, blocks: &[TimedBlock]) {
        if has_bridge && !std::mem::replace(&mut self.has_tried_bridge, true) {
            self.layers.extend(nftables::install_table(Layer::Bridge, blocks).map(|()| Layer::Bridge));
        }
    }

    /// Related traffic may use the other layer, so the block is added there too, best effort.
    fn add_block(&mut self, block: TimedBlock, layer: Layer) -> Result<()> {
        self.install_bridge_once(layer == Layer::Bridge, &[]);
        // The table may have been lost since the last synchronization. The next one reports that, and adds the other blocks.
        match nftables::add_block(layer, block) {
            Err(Error::Command(_)) => {
                nftables::install_table(layer, &[block])?;
                self.was_reinstalled = true;
            }
            result => result?,
        }
        for &other in self.layers.iter().filter(|&&other| other != layer) {
            _ = nftables::add_block(other, block);
        }
        Ok(())
    }

    fn synchronize(&mut self, expected: &[TimedBlock]) -> Result<KernelState> {
        let mut state = KernelState { blocks: Vec::new(), was_restored: false };
        for &layer in &self.layers {
            match nftables::read_table(layer)?.filter(|_| !self.was_reinstalled) {
                Some(blocks) => state.blocks.extend(blocks),
                None => {
                    nftables::install_table(layer, expected)?;
                    state.blocks.extend(nftables::read_table(layer)?.unwrap_or_default());
                    state.was_restored = true;
                }
            }
        }
        self.was_reinstalled = false;
        Ok(state)
    }
}
