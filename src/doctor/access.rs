//! What the kernel lets this process do, whatever the processor has.

use std::path::Path;

use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::unistd::{AccessFlags, faccessat};

use super::{Finding, Gate, Outcome, Patient};
use crate::config::Config;
use crate::hw::diagnosis::{self, Diagnosis};
use crate::hw::{Host, MsrDriver, PerfEvent};
use crate::platform::Vendor;

/// The software event `cpu-clock`, which every kernel has.
const CPU_CLOCK: PerfEvent = PerfEvent { pmu: 1, config: 0, config1: 0, exclude_user: false, exclude_kernel: false };

pub fn gates(patient: &Patient, config: &Config) -> Vec<Gate> {
    let host = &*patient.machine.host;
    let granted = |outcome: Result<(), Diagnosis>| outcome.map(|()| Finding { works: true, ..Finding::default() });
    let open = |writable| patient.registers(MsrDriver::Kernel, writable).map(drop);
    let mut gates =
        vec![("perf_event_open", granted(patient.first_cpu().and_then(|cpu| patient.try_perf(cpu, CPU_CLOCK))))];
    if patient.machine.platform.signature.vendor != Vendor::Other {
        gates.push(("msr read", granted(open(false))));
        gates.push(("msr write", granted(diagnosis::msr_write_barrier(host).map_or_else(|| open(true), Err))));
    }
    if config.accounting.enabled {
        gates.push(("cgroups", cgroups(host)));
    }
    gates.extend(config.state_dir.as_deref().map(|directory| ("state directory", state_directory(directory))));
    gates.into_iter().map(|(name, outcome)| Gate { name, finding: outcome.unwrap_or_else(Finding::from) }).collect()
}

fn cgroups(host: &dyn Host) -> Outcome {
    const ROOT: &str = "sys/fs/cgroup";
    let names = host.list(ROOT).unwrap_or_default();
    if names.iter().any(|name| name == "cgroup.type") {
        // Every cgroup has that file but the true root.
        Err(Diagnosis::new(
            format!("{} shows only this container's cgroup", host.locate(ROOT)),
            "mount the host's /sys/fs/cgroup under --host-root",
        ))
    } else if names.iter().any(|name| name == "cgroup.controllers") {
        Ok(Finding::providing(["version 2"]))
    } else if names.iter().any(|name| name.contains("cpuacct")) {
        Ok(Finding::providing(["version 1"]))
    } else {
        Err(Diagnosis::new(
            format!("{} holds no cgroups, so no energy can be attributed", host.locate(ROOT)),
            "mount the host's /sys/fs/cgroup there",
        ))
    }
}

fn state_directory(directory: &Path) -> Outcome {
    // The agent makes what is missing.
    let existing = directory.ancestors().find(|path| path.exists()).unwrap_or(Path::new("."));
    let cause = match faccessat(AT_FDCWD, existing, AccessFlags::W_OK | AccessFlags::X_OK, AtFlags::AT_EACCESS) {
        _ if !existing.is_dir() => "Not a directory",
        Ok(()) => return Ok(Finding::providing([directory.display().to_string()])),
        Err(errno) => errno.desc(),
    };
    Err(Diagnosis::new(
        format!("cannot write in {}: {cause}", existing.display()),
        "name a writable directory with --state-dir",
    ))
}
