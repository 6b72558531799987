//! Where sysfs keeps temperatures, throttling, frequencies and idle states.

use std::collections::BTreeSet;

use super::Host;
use super::sysfs::CPUS;
use crate::topology::{Cpu, CpuId, Topology, cpulist};

const HWMON: &str = "sys/class/hwmon";

/// A file in millidegrees Celsius.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Thermometer {
    pub socket: u32,
    /// The kernel's `core_id`, or `None` for the package.
    pub core: Option<u32>,
    pub file: String,
}

/// The sensors of coretemp and k10temp that can be placed with certainty.
pub fn thermometers(host: &dyn Host, topology: &Topology) -> Vec<Thermometer> {
    let (mut found, mut amd) = (Vec::new(), Vec::new());
    for chip in host.list(HWMON).unwrap_or_default() {
        let chip = format!("{HWMON}/{chip}");
        match host.read(&format!("{chip}/name")).as_deref() {
            Ok("coretemp") => found.extend(coretemp(&labelled_inputs(host, &chip))),
            Ok("k10temp" | "zenpower") => amd.extend(k10temp(host, &chip)),
            _ => {}
        }
    }
    // k10temp has a chip for each AMD node, and the nodes are numbered socket by socket.
    let sockets: BTreeSet<_> = topology.known().map(|cpu| cpu.socket).collect();
    if !amd.is_empty() && amd.len().is_multiple_of(sockets.len()) {
        amd.sort();
        for (chips, &socket) in amd.chunks(amd.len() / sockets.len()).zip(&sockets) {
            found.push(Thermometer { socket, core: None, file: chips[0].1.clone() });
        }
    }
    found
}

/// Each label of a chip, with the file of its reading.
fn labelled_inputs(host: &dyn Host, chip: &str) -> Vec<(String, String)> {
    let input = |file: &String| {
        let sensor = file.strip_suffix("_label").filter(|sensor| sensor.starts_with("temp"))?;
        Some((host.read(&format!("{chip}/{file}")).ok()?, format!("{chip}/{sensor}_input")))
    };
    host.list(chip).unwrap_or_default().iter().filter_map(input).collect()
}

fn coretemp(inputs: &[(String, String)]) -> Vec<Thermometer> {
    let number = |label: &str, start| label.strip_prefix(start)?.parse::<u32>().ok();
    let Some(socket) = inputs.iter().find_map(|(label, _)| number(label, "Package id ")) else { return Vec::new() };
    inputs
        .iter()
        .filter(|(label, _)| label.starts_with("Package id ") || number(label, "Core ").is_some())
        .map(|(label, file)| Thermometer { socket, core: number(label, "Core "), file: file.clone() })
        .collect()
}

/// The chip's PCI slot, which orders the nodes, and its file. Where there is a Tdie, Tctl carries an offset.
fn k10temp(host: &dyn Host, chip: &str) -> Option<(String, String)> {
    let inputs = labelled_inputs(host, chip);
    let (_, file) = ["Tdie", "Tctl"].iter().find_map(|name| inputs.iter().find(|(label, _)| label == name))?;
    let device = host.read(&format!("{chip}/device/uevent")).unwrap_or_default();
    let slot = device.lines().find_map(|line| line.strip_prefix("PCI_SLOT_NAME=")).unwrap_or(chip);
    Some((slot.to_owned(), file.clone()))
}

fn existing(host: &dyn Host, file: String) -> Option<String> {
    host.open(&file).ok().map(|_| file)
}

/// The milliseconds for which `cpu`'s package has been throttled by heat.
pub fn thermal_throttle_file(host: &dyn Host, cpu: CpuId) -> Option<String> {
    existing(host, format!("{CPUS}/cpu{cpu}/thermal_throttle/package_throttle_total_time_ms"))
}

/// The file with `cpu`'s base frequency, and the hertz of its unit.
pub fn base_frequency_file(host: &dyn Host, cpu: CpuId) -> Option<(String, f64)> {
    let files = [("cpufreq/base_frequency", 1e3), ("acpi_cppc/nominal_freq", 1e6)];
    files.into_iter().find_map(|(file, hertz)| Some((existing(host, format!("{CPUS}/cpu{cpu}/{file}"))?, hertz)))
}

/// The present frequency in kHz of the uncore that serves `cpu`'s die.
pub fn uncore_frequency_file(host: &dyn Host, cpu: &Cpu) -> Option<String> {
    let top = format!("{CPUS}/intel_uncore_frequency");
    let of_die = format!("package_{:02}_die_{:02}", cpu.socket, cpu.die.unwrap_or(0));
    // With TPMI a package has several domains, of which the first serves cores.
    let of_package =
        |name: &str| host.read(&format!("{top}/{name}/package_id")).is_ok_and(|id| id.parse() == Ok(cpu.socket));
    let domains = host.list(&top).ok()?.into_iter().filter(|name| *name == of_die || of_package(name));
    domains.into_iter().find_map(|name| existing(host, format!("{top}/{name}/current_freq_khz")))
}

/// Each idle state's name in lower case, and the file with the microseconds spent in it.
pub fn idle_states(host: &dyn Host, cpu: CpuId) -> Vec<(String, String)> {
    let state = |index| {
        let directory = format!("{CPUS}/cpu{cpu}/cpuidle/state{index}");
        Some((host.read(&format!("{directory}/name")).ok()?.to_lowercase(), format!("{directory}/time")))
    };
    (0..).map_while(state).collect()
}

/// The CPUs that share an L2 with `cpu`.
pub fn module_of(host: &dyn Host, cpu: CpuId) -> Option<BTreeSet<CpuId>> {
    cpulist::parse(&host.read(&format!("{CPUS}/cpu{cpu}/cache/index2/shared_cpu_list")).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hw::linux::tests::tree;

    fn found(files: &[(&str, &str)]) -> Vec<(u32, Option<u32>, String)> {
        let cpu = |id| Cpu { id: CpuId(id), socket: id, core: 0, die: None, l3: None, numa: None, core_type: None };
        let topology = Topology { cpus: vec![cpu(0), cpu(1)], ..Topology::default() };
        let (_root, host) = tree(files.iter().map(|(file, text)| (format!("{HWMON}/{file}"), *text)));
        let short = |found: Thermometer| (found.socket, found.core, found.file[HWMON.len() + 1..].to_owned());
        thermometers(&host, &topology).into_iter().map(short).collect()
    }

    #[test]
    fn coretemp_is_placed_by_its_labels() {
        let files =
            [("hwmon0/name", "coretemp"), ("hwmon0/temp1_label", "Package id 1"), ("hwmon0/temp6_label", "Core 4")];
        assert_eq!(found(&files), [(1, None, "hwmon0/temp1_input".into()), (1, Some(4), "hwmon0/temp6_input".into())]);
    }

    #[test]
    fn k10temp_is_placed_by_its_slot_and_prefers_the_die_temperature() {
        let files = [
            ("hwmon0/name", "k10temp"),
            ("hwmon0/device/uevent", "PCI_SLOT_NAME=0000:00:19.3"),
            ("hwmon0/temp1_label", "Tctl"),
            ("hwmon1/name", "k10temp"),
            ("hwmon1/device/uevent", "PCI_SLOT_NAME=0000:00:18.3"),
            ("hwmon1/temp1_label", "Tctl"),
            ("hwmon1/temp2_label", "Tdie"),
        ];
        assert_eq!(found(&files), [(0, None, "hwmon1/temp2_input".into()), (1, None, "hwmon0/temp1_input".into())]);
    }
}
