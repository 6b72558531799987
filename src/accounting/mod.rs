//! The ledger: every measured joule gets exactly one owner.

use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::config::Config;
use crate::machine::Machine;
use crate::platform::Domain;
use crate::snapshot::{Descriptor, Section};
use crate::topology::{CpuId, Topology};

/// The metrics of [`Accountant::section`].
pub const METRICS: &[Descriptor] = &[];

/// What the meters saw in one tick.
#[derive(Clone, Copy, Debug)]
pub struct Measured<'a> {
    /// CLOCK_BOOTTIME.
    pub now: Duration,
    pub wall_clock: Duration,
    pub topology: &'a Topology,
    /// The package and DRAM energy that arrived in this tick. A socket may have none, or one for each die.
    pub energy: &'a [Energy],
    /// The CPUs whose APERF and MPERF were read in this tick, in order. Idle and excluded CPUs may be missing.
    pub cpus: &'a [CpuActivity],
    /// The meters' totals with this tick's energy in them, to be stored with the accounts.
    pub meters: &'a [StoredMeter],
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Energy {
    pub socket: u32,
    pub domain: Domain,
    pub microjoules: u64,
    /// The time over which it was used.
    pub seconds: f64,
    /// It was used while the agent was down.
    pub recovered: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CpuActivity {
    pub cpu: CpuId,
    pub seconds: f64,
    /// APERF.
    pub cycles: f64,
    /// MPERF, as time.
    pub busy_seconds: f64,
}

/// An energy meter as the state file keeps it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct StoredMeter {
    pub socket: u32,
    /// Zero unless the meters are per die.
    pub die: u32,
    pub domain: Domain,
    pub microjoules: u64,
    pub unmeasured_seconds: f64,
    /// CLOCK_BOOTTIME of the last reading in the total.
    pub read_at: Duration,
    /// The register itself at that time, from an MSR or powercap, as microjoules since it last wrapped.
    pub register_microjoules: Option<u64>,
}

/// What an earlier run left.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Restored {
    pub meters: Vec<StoredMeter>,
    /// `None` within one boot. After a reboot, the wall time for which no agent ran; the stored readings are then void.
    pub down_across_boots: Option<Duration>,
}

pub struct Accountant {}

impl Accountant {
    /// Continues from the state in `state_dir`, which the caller has locked, where that is safe. With accounting
    /// disabled it still stores the meters.
    pub fn open(_config: &Config, _machine: &Machine, _state_dir: Option<&Path>) -> (Self, Restored) {
        (Self {}, Restored::default())
    }

    pub fn reconfigure(&mut self, _config: &Config) {}

    /// Reads the cgroups, shares out the energy, and stores the totals.
    pub fn tick(&mut self, _measured: &Measured<'_>) {}

    /// Brings `section` up to date with the last tick.
    pub fn section(&mut self, _section: &mut Section) {}

    /// Stores the totals durably.
    pub fn close(self) {}
}
