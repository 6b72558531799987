//! Multiplexing: which events share the counters, whose turn it is, and what happened while an event was off.

use crate::events::{Event, Unit};
use crate::groups::{Group, Term};

/// The counters that are ours to use on one PMU.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Bank {
    pub unit: Unit,
    /// A bit for each free general counter.
    pub general: u32,
    /// A bit for each free fixed counter.
    pub fixed: u32,
    /// How many bytes of PERF_METRICS can be read.
    pub topdown_metrics: u8,
    /// A bit for each free extra register: MSR_OFFCORE_RSP_0, MSR_OFFCORE_RSP_1, MSR_PEBS_FRONTEND.
    pub extra_registers: u8,
    /// The event to count for [`Term::Cycles`], or `None` where APERF runs free.
    pub cycles: Option<Event>,
    /// The event to count for [`Term::Instructions`], or `None` where IRPERF runs free.
    pub instructions: Option<Event>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// Each term of the bank's unit that the groups use, once. One that runs free or cannot be placed is in no set.
    pub terms: Vec<Term>,
    pub sets: Vec<Set>,
    /// The terms that no free counter can count.
    pub unplaced: Vec<usize>,
}

/// Events that count at the same time. Those on fixed counters are in every set.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Set {
    pub placements: Vec<Placement>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Placement {
    /// An index into the plan's terms.
    pub term: usize,
    pub event: Event,
    pub slot: Slot,
    /// The event's `config`, or its second one if it was given the second offcore register.
    pub config: u64,
    /// The register that must hold the event's `config1`.
    pub extra_register: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Slot {
    /// A `merge` event holds the next one too.
    General(u8),
    Fixed(u8),
    /// A byte of PERF_METRICS. The set then has [`Event::SLOTS`] too.
    TopdownMetric(u8),
}

/// Packs the groups' terms of the bank's unit into as few sets as it can.
///
/// A core plan always has [`Term::Cycles`] and [`Term::Instructions`] if they cost no general counter, because the
/// estimator leans on them.
pub fn plan(_groups: &[Group], _bank: &Bank) -> Plan {
    todo!()
}

/// The set that a PMU counts in a tick. `position` numbers the PMUs of a socket that follow one plan: in any tick, as
/// many consecutive positions as there are sets run all the sets.
pub fn turn(_tick: u64, _position: usize, _sets: usize) -> usize {
    todo!()
}

/// One tick of one PMU.
#[derive(Clone, Copy, Debug)]
pub struct Tick<'a> {
    pub seconds: f64,
    /// The cycles of the whole tick. Without them, estimates go by time.
    pub cycles: Option<f64>,
    /// The instructions of the whole tick.
    pub instructions: Option<f64>,
    /// One for each event.
    pub observed: &'a [Observation],
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Observation {
    pub count: f64,
    /// The part of the tick's cycles, or else of its time, for which the event counted: 0 if it was off.
    pub share: f64,
}

/// What to add to an event's totals for a tick. Neither is negative.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Estimate {
    pub count: f64,
    /// Summed over a period, it says how far off the sum of `count` may be.
    pub uncertainty: f64,
}

/// Fills in the time for which one PMU's events were off.
#[derive(Clone, Debug)]
pub struct Estimator {}

impl Estimator {
    pub fn new(_events: usize) -> Self {
        todo!()
    }

    /// Writes each event's estimate, or `None` for one that has never been seen. It does not allocate.
    pub fn advance(&mut self, _tick: &Tick<'_>, _estimates: &mut [Option<Estimate>]) {
        todo!()
    }
}
