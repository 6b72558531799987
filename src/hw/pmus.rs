//! The perf PMUs that sysfs lists, and the events that they name.

use std::collections::{BTreeMap, BTreeSet};

use super::{Host, PerfEvent};
use crate::topology::{CpuId, cpulist};

pub const DEVICES: &str = "sys/bus/event_source/devices";

/// The PMUs outside the cores that are of use, by the start of their names.
const USEFUL: [&str; 7] = ["msr", "power", "cstate_", "amd_l3", "amd_df", "amd_umc", "uncore_imc"];

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Pmus {
    /// `cpu`, or one for each kind of core.
    pub cores: Vec<Pmu>,
    pub others: Vec<Pmu>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Pmu {
    pub name: String,
    /// Its `type`.
    pub number: u32,
    /// The CPUs on which to open it: one for each instance. `None` means every CPU.
    pub cpus: Option<BTreeSet<CpuId>>,
    /// Not read for core PMUs, whose events come from tables.
    pub events: BTreeMap<String, NamedEvent>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct NamedEvent {
    pub event: PerfEvent,
    /// Units per count.
    pub scale: f64,
}

impl Pmus {
    pub fn read(host: &dyn Host) -> Self {
        let mut pmus = Self::default();
        for name in host.list(DEVICES).unwrap_or_default() {
            let file = |file: &str| host.read(&format!("{DEVICES}/{name}/{file}")).ok();
            let cpus = |name| file(name).and_then(|list| cpulist::parse(&list).ok());
            let Some(number) = file("type").and_then(|text| text.parse().ok()) else { continue };
            if USEFUL.iter().any(|start| name.starts_with(start)) {
                let (cpus, events) = (cpus("cpumask"), named_events(host, &name, number));
                pmus.others.push(Pmu { name, number, cpus, events });
            } else if let cpus = cpus("cpus")
                && (name == "cpu" || cpus.is_some())
            {
                pmus.cores.push(Pmu { name, number, cpus, events: BTreeMap::new() });
            }
        }
        pmus
    }

    pub fn named(&self, name: &str) -> Option<&Pmu> {
        self.others.iter().find(|pmu| pmu.name == name)
    }

    /// The PMU of `cpu`'s own counters.
    pub fn core(&self, cpu: CpuId) -> Option<&Pmu> {
        self.cores.iter().find(|pmu| pmu.opens_on(cpu))
    }

    /// The events that count the cache lines read and written, for each channel of Intel's memory controllers.
    pub fn memory_channels(&self) -> Vec<(&Pmu, [PerfEvent; 2])> {
        let channels = |spellings: &[[&str; 2]]| -> Vec<_> {
            let pmus = self.others.iter().filter(|pmu| pmu.name.starts_with("uncore_imc"));
            pmus.flat_map(|pmu| {
                let event = |name| pmu.events.get(name).map(|named| named.event);
                spellings.iter().filter_map(move |&[read, write]| Some((pmu, [event(read)?, event(write)?])))
            })
            .collect()
        };
        // A processor may show the same traffic in several ways, which must never be added.
        let ways: [&[[&str; 2]]; 4] = [
            &[["cas_count_read_sch0", "cas_count_write_sch0"], ["cas_count_read_sch1", "cas_count_write_sch1"]],
            &[["cas_count_read", "cas_count_write"]],
            &[["data_reads", "data_writes"]],
            &[["data_read", "data_write"]],
        ];
        ways.into_iter().map(channels).find(|found| !found.is_empty()).unwrap_or_default()
    }
}

impl Pmu {
    pub fn opens_on(&self, cpu: CpuId) -> bool {
        self.cpus.as_ref().is_none_or(|cpus| cpus.contains(&cpu))
    }
}

fn named_events(host: &dyn Host, pmu: &str, number: u32) -> BTreeMap<String, NamedEvent> {
    let file = |file: String| host.read(&format!("{DEVICES}/{pmu}/{file}")).ok();
    let names = host.list(&format!("{DEVICES}/{pmu}/events")).unwrap_or_default();
    let named = |name: &String| {
        let event = encode(number, &file(format!("events/{name}"))?, |field| file(format!("format/{field}")))?;
        let scale = file(format!("events/{name}.scale")).map_or(Some(1.0), |text| text.parse().ok())?;
        Some((name.clone(), NamedEvent { event, scale }))
    };
    names.iter().filter(|name| !name.contains('.')).filter_map(named).collect()
}

/// Encodes terms such as `event=0x04,umask=0x03`, given each field's layout, such as `config:0-7,32-35`.
fn encode(pmu: u32, terms: &str, layout_of: impl Fn(&str) -> Option<String>) -> Option<PerfEvent> {
    let mut event = PerfEvent { pmu, ..PerfEvent::default() };
    for term in terms.split(',') {
        let (field, value) = term.split_once('=').unwrap_or((term, "1"));
        let mut value: u64 =
            value.strip_prefix("0x").map_or_else(|| value.parse(), |hex| u64::from_str_radix(hex, 16)).ok()?;
        let layout = layout_of(field)?;
        let (word, ranges) = match layout.split_once(':')? {
            ("config", ranges) => (&mut event.config, ranges),
            ("config1", ranges) => (&mut event.config1, ranges),
            _ => return None,
        };
        for range in ranges.split(',') {
            let (low, high) = range.split_once('-').unwrap_or((range, range));
            for bit in low.parse::<u32>().ok()?..=high.parse().ok()? {
                *word |= (value & 1).checked_shl(bit)?;
                value >>= 1;
            }
        }
        if value != 0 {
            return None;
        }
    }
    Some(event)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hw::linux::tests::tree;

    fn layout(field: &str) -> Option<String> {
        let layouts = [("event", "config:0-7,32-35"), ("edge", "config:18"), ("filter", "config1:0-63")];
        layouts.iter().find(|(name, _)| *name == field).map(|(_, layout)| (*layout).to_owned())
    }

    #[test]
    fn a_split_field_is_filled_from_its_low_bits() {
        let event = encode(4, "event=0x1a0,edge,filter=17", layout).unwrap();
        assert_eq!((event.config, event.config1), (0x1_0004_00A0, 17));
    }

    #[test]
    fn an_event_that_cannot_be_encoded_exactly_is_left_out() {
        for terms in ["event=0x1000", "event=?", "umask=1", ""] {
            assert_eq!(encode(4, terms, layout), None, "{terms}");
        }
    }

    #[test]
    fn free_running_memory_counters_are_not_added_to_the_channels() {
        let mut files = Vec::new();
        for (pmu, read, write) in [
            ("uncore_imc_0", "cas_count_read", "cas_count_write"),
            ("uncore_imc_1", "cas_count_read", "cas_count_write"),
            ("uncore_imc_free_running_0", "data_read", "data_write"),
        ] {
            files.push((format!("{DEVICES}/{pmu}/type"), "9"));
            files.push((format!("{DEVICES}/{pmu}/format/event"), "config:0-7"));
            files.push((format!("{DEVICES}/{pmu}/events/{read}"), "event=1"));
            files.push((format!("{DEVICES}/{pmu}/events/{write}"), "event=2"));
        }
        let (_root, host) = tree(files);
        let pmus = Pmus::read(&host);
        let names: Vec<_> = pmus.memory_channels().iter().map(|(pmu, _)| pmu.name.as_str()).collect();
        assert_eq!(names, ["uncore_imc_0", "uncore_imc_1"]);
    }
}
