//! What a configuration would do on a machine, worked out without reading or writing a register.

use std::collections::{BTreeMap, BTreeSet};

use super::counters::{self, Outlook};
use super::identity;
use super::inventory::Inventory;
use super::meters::Meters;
use super::taps::Access;
use crate::config::{Config, Source};
use crate::fold::Table;
use crate::groups::Selection;
use crate::hw::MsrDriver;
use crate::machine::Machine;
use crate::platform::addresses::IA32_TIME_STAMP_COUNTER;
use crate::snapshot::{PlanStatus, Section, Signal, Status};

/// Descriptors for logs, pipes, state files and cgroups.
const SPARE_DESCRIPTORS: usize = 128;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Forecast {
    pub plans: Vec<PlanStatus>,
    /// If every meter works. The accounts' series come on top.
    pub series: usize,
    pub descriptors: usize,
    /// No source of counters is within reach, so the plans are those of a process that could open the MSR devices.
    pub hypothetical: bool,
}

impl Forecast {
    pub fn new(config: &Config, machine: &Machine, groups: &Selection) -> Self {
        let inventory = Inventory::take(machine);
        let real = Self::with(config, machine, groups, &inventory);
        if !real.plans.is_empty() {
            return real;
        }
        let plans = Self::with(config, machine, groups, &inventory.supposing(MsrDriver::Kernel)).plans;
        Self { hypothetical: !plans.is_empty(), plans, ..real }
    }

    fn with(config: &Config, machine: &Machine, groups: &Selection, inventory: &Inventory) -> Self {
        let (mut table, meters) = surveyed(config, machine, groups, inventory);
        let outlook = Outlook::new(machine, inventory, config, &groups.classes, &meters, &mut table);
        meters.rehearse(&mut table);
        outlook.rehearse(&groups.classes, &meters, &mut table);
        let mut hardware = Section::default();
        table.publish(&mut hardware);
        let sources = Signal::HARDWARE.into_iter().flat_map(|signal| config.sources.allowed(signal)).count();
        let series =
            hardware.values.len() + identity::section(machine, config, &Status::default()).values.len() + sources;
        Self { plans: outlook.plans(), series, descriptors: descriptors(&meters, &outlook), hypothetical: false }
    }
}

fn surveyed(config: &Config, machine: &Machine, groups: &Selection, inventory: &Inventory) -> (Table, Meters) {
    let (mut table, mut meters) = (Table::default(), Meters::default());
    table.configure(config);
    meters.survey(machine, inventory, config, groups.classes.iter().any(|groups| !groups.is_empty()), &mut table);
    (table, meters)
}

fn descriptors(meters: &Meters, outlook: &Outlook) -> usize {
    // The registers of one visit share a descriptor.
    let (mut own, mut devices) = (0, BTreeSet::new());
    for meter in &meters.all {
        match meter.route().map(|route| &route.access) {
            Some(Access::Msr { .. }) => _ = devices.insert((meter.site.cpus.len() > 2, meter.site.cpus[0].id)),
            Some(_) => own += 1,
            None => {}
        }
    }
    own + devices.len() + outlook.descriptors() + SPARE_DESCRIPTORS
}

/// Drops groups, the last first, until the rest can be opened within the descriptor limit. Returns how many
/// descriptors are then sure to be spare.
pub(super) fn shed_groups(config: &Config, machine: &Machine, inventory: &Inventory, groups: &mut Selection) -> usize {
    let limit = machine.host.raise_descriptor_limit() as usize;
    let events: usize =
        groups.classes.iter().flatten().flat_map(|group| &group.quantities).map(|it| it.terms.len()).sum();
    // Far more than could be needed, so nearly always there is no cause to plan everything twice.
    if let Some(spare) = limit.checked_sub((4 * events + 64) * machine.topology.cpus.len() + 4096) {
        return spare;
    }
    let (mut table, meters) = surveyed(config, machine, groups, inventory);
    loop {
        let needed =
            descriptors(&meters, &Outlook::new(machine, inventory, config, &groups.classes, &meters, &mut table));
        let last = groups.classes.iter().max_by_key(|groups| groups.len()).and_then(|groups| groups.last());
        let Some(name) = last.filter(|_| needed > limit).map(|group| group.name.clone()) else {
            return limit.saturating_sub(needed);
        };
        let reason = format!(
            "{needed} descriptors are needed and the limit is {limit}: raise it with `ulimit -n` or LimitNOFILE="
        );
        groups.classes.iter_mut().for_each(|groups| groups.retain(|group| group.name != name));
        groups.skipped.push((name, reason));
    }
}

/// The registers that msr-safe must allow, each with the bits that may be written.
pub fn allowlist(config: &Config, machine: &Machine, groups: &Selection) -> BTreeMap<u32, u64> {
    let counting = config.sources.allowed(Signal::Counters).any(|source| source == Source::MsrSafe);
    let mut masks = if counting { counters::allowlist(&machine.platform, &groups.classes) } else { BTreeMap::new() };
    let (_, meters) = surveyed(config, machine, groups, &Inventory::take(machine).supposing(MsrDriver::Safe));
    for route in meters.all.iter().flat_map(|meter| &meter.routes) {
        if let Access::Msr { driver: MsrDriver::Safe, register, companion } = route.access {
            for register in [Some(register), companion, Some(IA32_TIME_STAMP_COUNTER)].into_iter().flatten() {
                masks.entry(register).or_insert(0);
            }
        }
    }
    masks
}
