//! Leaving idle cores alone. A visit wakes a core, and so lowers the very residency that it reads.

use std::collections::BTreeMap;
use std::time::Duration;

use super::site::Site;
use crate::accounting::CpuActivity;
use crate::hw::Attribute;
use crate::machine::Machine;
use crate::topology::CpuId;

/// A core whose threads were all less busy than this may be left alone.
const QUIET: f64 = 0.01;
/// A thread that moved to a busier CPU would wait for its turn there, while an interrupt wakes nothing.
const BUSY: f64 = 0.5;
/// Room for a CPU's line of `/proc/stat`, whose ten numbers are not this long in practice.
const LINE_BYTES: usize = 160;

#[derive(Clone, Copy, Default)]
struct Core {
    /// The kernel's count of its threads' busy time: in this tick, and when it was last visited.
    busy_ticks: Option<u64>,
    busy_ticks_when_visited: Option<u64>,
    visited: Duration,
    quiet: bool,
    resting: bool,
}

#[derive(Default)]
pub struct Rest {
    /// Each CPU's core, and its busy share when last read.
    cpus: BTreeMap<CpuId, (usize, Option<f64>)>,
    cores: Vec<Core>,
    stat: Option<Box<dyn Attribute>>,
    text: Vec<u8>,
}

impl Rest {
    pub fn new(machine: &Machine) -> Self {
        let mut cores = BTreeMap::new();
        let mut index_of = |site| {
            let next = cores.len();
            *cores.entry(site).or_insert(next)
        };
        let sampled = machine.topology.cpus.iter().filter(|cpu| !machine.excluded.contains(&cpu.id));
        let cpus = sampled.map(|cpu| (cpu.id, (index_of(Site::core_of(cpu)), None))).collect();
        let text = vec![0; LINE_BYTES * (machine.topology.cpus.len() + 1)];
        Self { cpus, cores: vec![Core::default(); cores.len()], stat: machine.host.open("proc/stat").ok(), text }
    }

    pub fn note(&mut self, activity: &[CpuActivity]) {
        for cpu in activity.iter().filter(|cpu| cpu.seconds > 0.0) {
            if let Some((_, share)) = self.cpus.get_mut(&cpu.cpu) {
                *share = Some(cpu.busy_seconds / cpu.seconds);
            }
        }
    }

    /// Decides which cores sit out this round: those that the kernel has not seen busy since their last visit.
    pub fn decide(&mut self, now: Duration, longest: Duration) {
        self.cores.iter_mut().for_each(|core| (core.quiet, core.busy_ticks) = (true, None));
        for &(core, share) in self.cpus.values() {
            self.cores[core].quiet &= share.is_some_and(|share| share < QUIET);
        }
        if self.cores.iter().any(|core| core.quiet) {
            self.read_busy_ticks();
        }
        for core in &mut self.cores {
            let untouched = core.busy_ticks.is_some() && core.busy_ticks == core.busy_ticks_when_visited;
            core.resting = core.quiet && untouched && now.saturating_sub(core.visited) < longest;
            if !core.resting {
                (core.visited, core.busy_ticks_when_visited) = (now, core.busy_ticks);
            }
        }
    }

    fn read_busy_ticks(&mut self) {
        let Some(length) = self.stat.as_ref().and_then(|stat| stat.read(&mut self.text).ok()) else { return };
        let lines = str::from_utf8(&self.text[..length]).unwrap_or_default().split_inclusive('\n');
        for (cpu, ticks) in lines.filter(|line| line.ends_with('\n')).filter_map(busy_ticks) {
            if let Some(&(core, _)) = self.cpus.get(&cpu) {
                *self.cores[core].busy_ticks.get_or_insert(0) += ticks;
            }
        }
    }

    pub fn is_resting(&self, cpu: CpuId) -> bool {
        self.cpus.get(&cpu).is_some_and(|&(core, _)| self.cores[core].resting)
    }

    /// Whether a thread could run there at once. Where that is not known, a real-time task may never let it.
    pub fn has_room(&self, cpu: CpuId) -> bool {
        self.cpus.get(&cpu).is_some_and(|(_, share)| share.is_some_and(|share| share <= BUSY))
    }
}

/// From `cpuN user nice system idle iowait irq softirq …`.
fn busy_ticks(line: &str) -> Option<(CpuId, u64)> {
    let mut fields = line.strip_prefix("cpu")?.split(' ');
    let cpu = CpuId(fields.next()?.parse().ok()?);
    let busy = fields.take(7).enumerate().filter(|(index, _)| !matches!(index, 3 | 4));
    Some((cpu, busy.map(|(_, ticks)| ticks.trim().parse().unwrap_or(0)).fold(0, u64::wrapping_add)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_and_waiting_time_is_not_busy() {
        assert_eq!(busy_ticks("cpu12 1 2 4 1000 2000 8 16 0 0 0\n"), Some((CpuId(12), 31)));
        assert_eq!(busy_ticks("cpu  1 2 4 1000 2000 8 16 0 0 0\n"), None);
    }
}
