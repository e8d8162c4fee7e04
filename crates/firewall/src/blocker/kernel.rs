//! Keeps the blocker's list equal to the kernel's.

use std::time::{Duration, Instant};

use flowwarden_common::time::{Micros, SECOND};
use flowwarden_detect::{BlockTarget, display};

use super::{Block, Blocker, Decision, HostDecision};
use crate::enforcer::{KernelState, Reply, Request};

/// The kernel reports whole seconds, and a reply takes time to arrive.
const EXPIRY_TOLERANCE: Micros = 3 * SECOND;

impl Blocker {
    pub(super) fn submit(&mut self, request: Request) {
        if let Some(enforcer) = &mut self.enforcer {
            enforcer.submit(request);
        }
    }

    /// Asks for the kernel's list, unless other requests are outstanding.
    pub(super) fn request_kernel_state(&mut self, now: Micros) {
        if self.enforcer.as_ref().is_some_and(|enforcer| enforcer.is_idle()) {
            let remaining =
                self.blocks.iter().map(|block| (block.target, ((block.until - now) / SECOND).max(0) as u64));
            let expected = remaining.filter(|(_, seconds)| *seconds > 0).collect();
            self.submit(Request::Synchronize { expected, has_bridge: !self.host.bridges.is_empty() });
        }
    }

    /// Applies the replies that arrive within `timeout`. Returns the time that it waited.
    pub(super) fn apply_replies(&mut self, timeout: Duration, now: Micros) -> Duration {
        let start = Instant::now();
        while let Some(reply) = self.enforcer.as_mut().and_then(|enforcer| enforcer.receive_reply(start + timeout)) {
            let now = now + start.elapsed().as_micros() as Micros;
            match reply {
                Reply::Added(target, result) => {
                    self.complete_block(target, result.map_err(|error| error.to_string()), now)
                }
                Reply::Removed(targets, Ok(())) => self.blocks.retain(|block| !targets.contains(&block.target)),
                Reply::Removed(_, Err(error)) => {
                    tracing::warn!("cannot lift a block: {error}");
                    // The allow rules are checked again, so that the removal is retried.
                    self.has_unchecked_blocks = true;
                }
                Reply::Synchronized(Ok(state)) => self.adopt_kernel_state(state, now),
                Reply::Synchronized(Err(error)) => {
                    self.fault = Some(format!("cannot read or restore the firewall's table: {error}"));
                }
            }
        }
        start.elapsed()
    }

    /// Makes the first requested block on `target` active, or records why that failed.
    pub(super) fn complete_block(&mut self, target: BlockTarget, result: Result<(), String>, now: Micros) {
        let Some(index) = self.requested.iter().position(|block| block.target == target) else { return };
        let (block, duration) = (self.requested.remove(index), self.get_duration());
        let decision = match &result {
            Ok(()) if self.enforcer.is_none() => Decision::WouldBlock(target, duration),
            Ok(()) => Decision::Blocked(target, duration),
            Err(reason) => Decision::Refused(target, reason.clone()),
        };
        self.record_decision(block.get_decision_key(), decision);
        if result.is_ok() {
            self.blocks.retain(|other| other.target != target);
            self.blocks.push(Block { until: now + duration, ..block });
        }
    }

    fn adopt_kernel_state(&mut self, KernelState { blocks: listed, was_restored }: KernelState, now: Micros) {
        self.fault = None;
        for block in self.blocks.extract_if(.., |block| listed.iter().all(|(target, _)| *target != block.target)) {
            if block.until > now + EXPIRY_TOLERANCE && block.cause.is_some() {
                self.decisions.insert(block.get_decision_key(), HostDecision::Lifted);
            }
        }
        for (target, seconds) in listed {
            let until = now + seconds as Micros * SECOND;
            match self.blocks.iter_mut().find(|block| block.target == target) {
                Some(block) if (block.until - until).abs() > EXPIRY_TOLERANCE => block.until = until,
                Some(_) => {}
                None => {
                    self.blocks.push(Block { target, until, cause: None });
                    self.has_unchecked_blocks = true;
                }
            }
        }
        if was_restored {
            let blocks = display::format_count(self.blocks.len() as u64, "block");
            tracing::warn!("the firewall's table was removed or changed, and has been restored with {blocks}");
        }
    }
}
