//! The tick: read, widen, rotate groups, fold, publish.

use std::os::fd::BorrowedFd;

use crate::config::Config;
use crate::groups::Selection;
use crate::machine::Machine;
use crate::snapshot::Snapshot;

pub struct Sampler {}

impl Sampler {
    /// Starts the worker threads, finds each signal's source, takes the first readings and programs the counters.
    pub fn start(_config: Config, _machine: Machine, _groups: Selection) -> Self {
        todo!()
    }

    /// Samples once. The caller keeps the time: one call for each `interval`.
    pub fn tick(&mut self) -> &Snapshot {
        todo!()
    }

    pub fn machine(&self) -> &Machine {
        todo!()
    }

    /// Goes on under another configuration. Totals carry over.
    pub fn reload(&mut self, _config: Config, _groups: Selection) {
        todo!()
    }

    /// It becomes readable when `pause` or `resume` has been run, and the caller should tick at once.
    pub fn doorbell(&self) -> Option<BorrowedFd<'_>> {
        todo!()
    }

    /// Puts every register back and stores the totals. It returns within about three seconds even if a CPU hangs.
    pub fn stop(self) {
        todo!()
    }
}
