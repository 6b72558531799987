//! The CPUs as sysfs describes them.

use std::collections::BTreeSet;
use std::io;

use super::Host;
use crate::topology::{CpuId, Topology};

/// The online CPUs. A core that `earlier` knows keeps its id, so that hotplug renames no series.
pub fn topology(_host: &dyn Host, _earlier: Option<&Topology>) -> io::Result<Topology> {
    todo!()
}

/// The CPUs that `isolcpus` or `nohz_full` set aside.
pub fn isolated(_host: &dyn Host) -> BTreeSet<CpuId> {
    todo!()
}
