//! Tallies an attempt's traffic, within bounds that a hostile sandbox cannot stretch.

use std::collections::HashSet;
use std::sync::Arc;

use indexmap::IndexMap;

use super::Refusal;
use super::exchange::Entry;
use super::limits::{RECORDED_HOSTS, RECORDED_REQUEST_BYTES, RECORDED_REQUESTS};
use super::target::Target;
use super::visit::Visit;
use base::egress::{Blocked, Contacted, Egress, RequestLog};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum List {
    Blocked,
    Expected,
    Unresolved,
}

#[derive(Default)]
pub struct Traffic {
    /// Totals of the visits that have ended, and an entry for each that is open.
    hosts: IndexMap<Target, Contacted>,
    open: Vec<Arc<Visit>>,
    /// One for each [`List`], by host, port and reason.
    refused: [IndexMap<(String, u16, String), Blocked>; 3],
    /// Each name, with whether the policy refuses it.
    looked_up: IndexMap<String, bool>,
    omitted: u32,
    requests: Vec<Arc<Entry>>,
    request_bytes: usize,
    omitted_requests: u32,
}

impl Traffic {
    /// Nothing gets out unrecorded, so a full record refuses new hosts.
    pub fn has_room_for(&self, target: &Target) -> Result<(), Refusal> {
        if self.hosts.len() < RECORDED_HOSTS || self.hosts.contains_key(target) {
            return Ok(());
        }
        Err(Refusal::OverLimit(RECORDED_HOSTS, "different hosts"))
    }

    pub fn add_visit(&mut self, visit: Arc<Visit>) {
        for ended in self.open.extract_if(.., |visit| Arc::get_mut(visit).is_some()) {
            ended.add_to(&mut self.hosts[&ended.target]);
        }
        let Target { host, port } = &visit.target;
        let unused = || Contacted { host: host.to_string(), port: *port, ..Default::default() };
        self.hosts.entry(visit.target.clone()).or_insert_with(unused);
        self.open.push(visit);
    }

    pub fn open_visits(&self) -> &[Arc<Visit>] {
        &self.open
    }

    /// True the first time that this host is refused for this reason.
    pub fn add_refusal(&mut self, list: List, host: String, log: &RequestLog) -> bool {
        let entries = &mut self.refused[list as usize];
        let reason = log.reason.clone().unwrap_or_default();
        let key = (host.clone(), log.port, reason.clone());
        if entries.len() >= RECORDED_HOSTS && !entries.contains_key(&key) {
            self.omitted = self.omitted.saturating_add(1);
            return false;
        }
        let first = || Blocked { host, port: log.port, reason, ..Default::default() };
        let entry = entries.entry(key).or_insert_with(first);
        entry.connections = entry.connections.saturating_add(1);
        entry.phases.insert(log.phase);
        entry.connections == 1
    }

    pub fn add_lookup(&mut self, name: String, is_refused: bool) {
        if self.looked_up.len() < RECORDED_HOSTS {
            self.looked_up.insert(name, is_refused);
        } else if !self.looked_up.contains_key(&name) {
            self.omitted = self.omitted.saturating_add(1);
        }
    }

    /// False if the list is full.
    pub fn add_request(&mut self, entry: &Arc<Entry>, size: usize) -> bool {
        self.request_bytes = self.request_bytes.saturating_add(size);
        if self.requests.len() < RECORDED_REQUESTS && self.request_bytes <= RECORDED_REQUEST_BYTES {
            self.requests.push(entry.clone());
        } else {
            self.omitted_requests = self.omitted_requests.saturating_add(1);
        }
        self.omitted_requests == 0
    }

    pub fn requests(&self) -> Result<Vec<RequestLog>, u32> {
        match self.omitted_requests {
            0 => Ok(self.requests.iter().map(|entry| entry.snapshot()).collect()),
            omitted => Err(omitted),
        }
    }

    /// The lists of the record; the rest of it is left at its default.
    pub fn lists(&self) -> Egress {
        let mut hosts = self.hosts.clone();
        for visit in &self.open {
            visit.add_to(&mut hosts[&visit.target]);
        }
        let contacted: Vec<_> = hosts.into_values().filter(|host| host.connections > 0).collect();
        let refused = self.refused.iter().flat_map(IndexMap::values).map(|entry| &entry.host);
        let tried: HashSet<&String> =
            contacted.iter().map(|entry| &entry.host).chain(refused).collect();
        let looked_up = self.looked_up.keys().filter(|name| !tried.contains(name));
        let blocked_lookups =
            looked_up.clone().filter(|name| self.looked_up[*name]).cloned().collect();
        let looked_up = looked_up.cloned().collect();
        let list = |list: List| self.refused[list as usize].values().cloned().collect();
        Egress {
            contacted,
            blocked: list(List::Blocked),
            expected_blocked: list(List::Expected),
            unresolved: list(List::Unresolved),
            looked_up,
            blocked_lookups,
            omitted: (self.omitted > 0).then_some(self.omitted),
            omitted_requests: (self.omitted_requests > 0).then_some(self.omitted_requests),
            ..Default::default()
        }
    }
}
