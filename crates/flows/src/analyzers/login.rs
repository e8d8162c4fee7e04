//! Counts login results for the analyzers of several protocols.

use super::{Context, add_count};
use crate::Flow;
use crate::facts::{LoginFacts, LoginProtocol};

/// The credentials of an attempt, as far as attempts can be compared.
#[derive(Clone, Copy)]
pub enum Credentials {
    /// Their keyed hash. The credentials themselves are never kept.
    Hash(u64),
    /// A response to a challenge, which differs each time whatever the password is.
    Opaque,
}

#[derive(Default)]
pub struct LoginTracker {
    facts: LoginFacts,
    /// The attempt that waits for its result.
    pending: Option<Credentials>,
}

impl LoginTracker {
    pub fn start_attempt(&mut self, credentials: Credentials) {
        self.pending = Some(credentials);
    }

    pub fn has_attempt(&self) -> bool {
        self.pending.is_some()
    }

    /// Discards the pending attempt, whose result says nothing about its credentials.
    pub fn cancel_attempt(&mut self) {
        self.pending = None;
    }

    /// Records the result of the pending attempt, if there is one.
    pub fn end_attempt(&mut self, is_accepted: bool, context: &mut Context) {
        let Some(credentials) = self.pending.take() else { return };
        add_count(if is_accepted { &mut self.facts.successes } else { &mut self.facts.failures }, 1);
        if let (Credentials::Hash(hash), false) = (credentials, is_accepted) {
            let is_new = context.record_value(hash);
            add_count(if is_new { &mut self.facts.guesses } else { &mut self.facts.repeats }, 1);
        }
    }

    /// Records a web form with `password`.
    pub fn add_form(&mut self, password: &[u8], context: &mut Context) {
        add_count(&mut self.facts.forms, context.record_value(("form", password)));
    }

    pub fn export(&self, protocol: LoginProtocol, flow: &mut Flow) {
        if self.facts != LoginFacts::default() {
            flow.get_facts_mut().login = Some(Box::new(LoginFacts { protocol: Some(protocol), ..self.facts.clone() }));
        }
    }
}
