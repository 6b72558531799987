//! How busy each CPU was: from APERF and MPERF where they were read, and otherwise from `/proc/stat`.

use std::collections::BTreeMap;

use super::CpuActivity;
use crate::attribution::CpuLoad;
use crate::hw::{Attribute, Host};
use crate::topology::{CpuId, Topology};

/// USER_HZ on x86-64 and aarch64.
const TICKS_PER_SECOND: f64 = 100.0;

/// Ten numbers of up to 20 digits, and the CPU's name.
const LONGEST_LINE: usize = 224;

/// Each CPU's busy time since boot, in ticks.
pub type BusyTicks = BTreeMap<CpuId, u64>;

pub struct Loads {
    stat: Option<Box<dyn Attribute>>,
    buffer: Vec<u8>,
    pub cpus: Vec<CpuLoad>,
}

impl Loads {
    pub fn new(host: &dyn Host) -> Self {
        Self { stat: host.open("proc/stat").ok(), buffer: Vec::new(), cpus: Vec::new() }
    }

    /// Finds each online CPU's load in the last `seconds`.
    pub fn measure(&mut self, topology: &Topology, activity: &[CpuActivity], seconds: f64, totals: &mut BusyTicks) {
        self.cpus.clear();
        let unknown = |cpu, socket| CpuLoad { cpu, socket, busy_seconds: None, hertz: None };
        self.cpus.extend(topology.cpus.iter().map(|cpu| unknown(cpu.id, cpu.socket)));
        self.read_stat(seconds, totals);
        for activity in activity {
            let Ok(index) = self.cpus.binary_search_by_key(&activity.cpu, |load| load.cpu) else { continue };
            let load = &mut self.cpus[index];
            load.hertz = Some(activity.cycles / activity.busy_seconds).filter(|hertz| hertz.is_normal());
            // MPERF is finer than the scheduler's ticks, unless its reading is of another stretch of time.
            let scale = seconds / activity.seconds;
            if (0.67..1.5).contains(&scale) || (load.busy_seconds.is_none() && scale.is_finite()) {
                load.busy_seconds = Some((activity.busy_seconds * scale).min(seconds));
            }
        }
    }

    fn read_stat(&mut self, seconds: f64, totals: &mut BusyTicks) {
        // The CPUs' lines come first. The rest, with a number for each interrupt, is not needed.
        self.buffer.resize(LONGEST_LINE * (self.cpus.len() + 1), 0);
        let length = self.stat.as_ref().and_then(|stat| stat.read(&mut self.buffer).ok()).unwrap_or(0);
        let lines = str::from_utf8(&self.buffer[..length]).unwrap_or_default().lines();
        for (cpu, ticks) in lines.filter_map(busy_ticks) {
            let earlier = totals.insert(cpu, ticks);
            if let Ok(index) = self.cpus.binary_search_by_key(&cpu, |load| load.cpu) {
                let busy = earlier.map(|earlier| ticks.saturating_sub(earlier) as f64 / TICKS_PER_SECOND);
                self.cpus[index].busy_seconds = busy.map(|busy| busy.min(seconds + 1.0 / TICKS_PER_SECOND));
            }
        }
    }
}

/// The columns are user, nice, system, idle, iowait, irq and softirq. Guests' time is within the first two.
fn busy_ticks(line: &str) -> Option<(CpuId, u64)> {
    let (cpu, columns) = line.strip_prefix("cpu")?.split_once(' ')?;
    let busy = columns.split(' ').zip([true, true, true, false, false, true, true]).filter(|&(_, busy)| busy);
    Some((CpuId(cpu.parse().ok()?), busy.map(|(ticks, _)| ticks.parse::<u64>().ok()).sum::<Option<_>>()?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn idle_stolen_and_guest_time_are_not_added_to_busy_time() {
        assert_eq!(busy_ticks("cpu12 1 2 4 8 16 32 64 128 256 512"), Some((CpuId(12), 103)));
        assert_eq!(busy_ticks("cpu  1 2 4 8 16 32 64 128 256 512"), None);
    }
}
