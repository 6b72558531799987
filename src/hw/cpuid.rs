//! Identifying the processor.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use super::Host;
use crate::platform::Platform;
use crate::topology::{CpuId, Topology};

/// Identifies the machine from the CPUs in `topology`. What cannot be read leaves an unknown platform.
pub fn identify(_host: &dyn Host, _topology: &Topology, _excluded: &BTreeSet<CpuId>) -> Platform {
    todo!()
}

/// From the CPU's device under `root`, else from the instruction.
pub(super) fn read(_root: &Path, _cpu: CpuId, _leaves: &[(u32, u32)]) -> io::Result<Vec<[u32; 4]>> {
    todo!()
}
