//! Counting through perf. Each set is one group, and we rotate the groups ourselves.

use std::sync::Arc;
use std::time::Duration;

use nix::errno::Errno;
use smallvec::{SmallVec, smallvec};

use super::lane::{FEW, Free, Lane, Part, Stretch, Turn};
use super::program::Program;
use crate::events::{Event, Unit};
use crate::hw::diagnosis::errno;
use crate::hw::{Host, PerfEvent, PerfGroup};
use crate::sampler::fault::{Doubt, Fault};
use crate::schedule::Placement;
use crate::topology::CpuId;

const PERF_TYPE_HARDWARE: u32 = 0;
/// A group that has been given no time in this many turns needs a counter that someone else has pinned.
const STARVED_TURNS: u8 = 2;

/// Where a lane's events are opened.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Target {
    pub pmu: u32,
    /// The CPU that a shared PMU asks for.
    pub cpu: Option<CpuId>,
    /// The kernel's encodings of [`Event::IMC_READS`] and [`Event::IMC_WRITES`].
    pub channel: Option<[PerfEvent; 2]>,
    /// It joins each group, to tell the cycles for which the group counted.
    pub aperf: Option<PerfEvent>,
}

struct OpenSet {
    group: Box<dyn PerfGroup>,
    /// The placement of each member. APERF, if it is there, comes after them.
    members: SmallVec<[usize; FEW]>,
    counts: SmallVec<[u64; FEW]>,
    enabled: Duration,
    running: Duration,
    starved: u8,
}

pub struct PerfLane {
    target: Target,
    cpu: CpuId,
    /// What the PMU should have to spare, and what it has been seen to.
    expected: Free,
    free: Free,
    program: Option<Arc<Program>>,
    sets: SmallVec<[Option<OpenSet>; 1]>,
    enabled: Option<usize>,
    /// Events that the kernel refuses even alone.
    refused: Vec<PerfEvent>,
}

impl PerfLane {
    pub fn new(target: Target, free: Free) -> Self {
        let (program, sets, enabled, refused) = Default::default();
        Self { target, cpu: CpuId(0), expected: free, free, program, sets, enabled, refused }
    }

    fn perf_event(&self, event: &Event) -> PerfEvent {
        match self.target.channel {
            Some(channel) if event.generic => channel[usize::from(*event == Event::IMC_WRITES)],
            _ => PerfEvent {
                pmu: if event.generic { PERF_TYPE_HARDWARE } else { self.target.pmu },
                config: event.config,
                config1: event.config1,
                exclude_user: !event.user && event.unit == Unit::Core,
                exclude_kernel: !event.kernel && event.unit == Unit::Core,
            },
        }
    }

    /// Whether the kernel takes `event` alone, or under its leader if it is a top-down metric.
    pub fn try_open(&self, host: &dyn Host, cpu: CpuId, event: &Event) -> Result<(), Fault> {
        let events = [self.perf_event(&Event::SLOTS), self.perf_event(event)];
        let opened =
            host.open_perf(self.target.cpu.unwrap_or(cpu), &events[usize::from(event.topdown_metric.is_none())..]);
        opened.map(drop).map_err(|error| Fault::PerfOpen(errno(&error)))
    }

    /// Asks the planner for smaller sets.
    fn give_up_a_counter(&mut self) {
        if self.free.general.count_ones() > 1 {
            self.free.general &= !(1 << self.free.general.ilog2());
        } else {
            (self.free.fixed, self.free.topdown_metrics) = (0, 0);
        }
    }

    fn open(&mut self, host: &dyn Host, placements: &[Placement]) -> Result<Option<OpenSet>, Fault> {
        let mut members: SmallVec<[_; FEW]> = (0..placements.len()).collect();
        members.retain(|&mut index| !self.refused.contains(&self.perf_event(&placements[index].event)));
        // The top-down metrics are only accepted under a leader that counts slots.
        members.sort_by_key(|&index| placements[index].event != Event::SLOTS);
        let mut events: Vec<_> = members.iter().map(|&index| self.perf_event(&placements[index].event)).collect();
        if events.is_empty() {
            return Ok(None);
        }
        events.extend(self.target.aperf);
        let is_refusal = |errno| matches!(errno, Errno::EINVAL | Errno::ENOENT | Errno::EOPNOTSUPP | Errno::ENOSPC);
        let errno = match host.open_perf(self.cpu, &events) {
            Ok(group) => {
                let (counts, enabled, running) = (smallvec![0; events.len()], Duration::ZERO, Duration::ZERO);
                return Ok(Some(OpenSet { group, members, counts, enabled, running, starved: 0 }));
            }
            Err(error) => {
                Some(errno(&error)).filter(|&errno| is_refusal(errno)).ok_or(Fault::PerfOpen(errno(&error)))?
            }
        };
        // Either an event is unknown here, or the PMU is smaller than was thought.
        let known = self.refused.len();
        for (&index, &event) in members.iter().zip(&events) {
            if self.try_open(host, self.cpu, &placements[index].event).is_err() {
                self.refused.push(event);
            }
        }
        match self.refused.len() - known {
            0 => self.give_up_a_counter(),
            refused if refused == members.len() && self.sets.len() == 1 => return Err(Fault::PerfOpen(errno)),
            _ => return self.open(host, placements),
        }
        Ok(None)
    }

    fn close(&mut self) {
        self.sets.iter_mut().for_each(|set| *set = None);
        self.enabled = None;
    }
}

fn read_fault(error: std::io::Error) -> Fault {
    Fault::PerfRead(errno(&error))
}

impl Lane for PerfLane {
    fn survey(&mut self, _host: &dyn Host, cpu: CpuId) -> Result<(), Fault> {
        self.cpu = self.target.cpu.unwrap_or(cpu);
        self.close();
        Ok(())
    }

    fn free(&self) -> Free {
        self.free
    }

    fn collect(&mut self, turn: &Turn, ending: bool, stretch: &mut Stretch) -> Result<(), Fault> {
        let Some(set) = self.enabled.and_then(|index| self.sets[index].as_mut()) else { return Ok(()) };
        if ending {
            set.group.disable().map_err(read_fault)?;
            self.enabled = None;
        }
        let reading = set.group.read().map_err(read_fault)?;
        // Hotplug and suspend freeze and dissolve a CPU's groups for good, and give no error.
        if reading.counts.len() != set.counts.len() || reading.enabled <= set.enabled {
            stretch.doubt = Some(Doubt::Reset);
            self.close();
            return Ok(());
        }
        let (enabled, running) = (reading.enabled - set.enabled, reading.running.saturating_sub(set.running));
        let mut increases =
            reading.counts.iter().zip(&set.counts).map(|(now, before)| now.checked_sub(*before).map(|it| it as f64));
        for (&placement, increase) in set.members.iter().zip(&mut increases) {
            stretch.counts[placement] = increase.filter(|_| !running.is_zero());
        }
        let rotates = turn.program.plan.sets.len() > 1;
        if rotates || running < enabled || turn.placements().iter().any(|it| it.event.unit != Unit::Core) {
            stretch.part = Some(Part { seconds: running.as_secs_f64(), aperf: increases.next().flatten() });
        }
        set.counts.copy_from_slice(reading.counts);
        (set.enabled, set.running) = (reading.enabled, reading.running);
        set.starved = if running.is_zero() { set.starved + 1 } else { 0 };
        if set.starved >= STARVED_TURNS {
            set.starved = 0;
            stretch.doubt = Some(Doubt::CounterTaken);
            self.give_up_a_counter();
        }
        Ok(())
    }

    fn count(&mut self, host: &dyn Host, turn: &Turn) -> Result<(), Fault> {
        if !self.program.as_ref().is_some_and(|program| Arc::ptr_eq(program, &turn.program)) {
            self.close();
            self.sets.resize_with(turn.program.plan.sets.len(), || None);
            self.program = Some(Arc::clone(&turn.program));
        }
        if self.enabled == Some(turn.set) || self.sets.is_empty() {
            return Ok(());
        }
        if self.sets[turn.set].is_none() {
            self.sets[turn.set] = self.open(host, turn.placements())?;
        }
        if let Some(set) = &mut self.sets[turn.set] {
            set.group.enable().map_err(read_fault)?;
            self.enabled = Some(turn.set);
        }
        Ok(())
    }

    fn release(&mut self) -> Result<(), Fault> {
        self.close();
        self.hope();
        Ok(())
    }

    fn hope(&mut self) {
        self.free = self.expected;
        self.refused.clear();
    }
}
