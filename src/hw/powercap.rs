//! The RAPL zones of the powercap class.

use std::io;

use super::Host;
use crate::platform::{Domain, EnergyUnit, Platform, Vendor};

pub const CLASS: &str = "sys/class/powercap";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Zone {
    pub directory: String,
    pub socket: u32,
    /// Only where the zones are per die.
    pub die: Option<u32>,
    pub domain: Domain,
    /// The value after which `energy_uj` wraps.
    pub range_microjoules: u64,
}

impl Zone {
    pub fn energy_file(&self) -> String {
        format!("{}/energy_uj", self.directory)
    }

    /// Whether the zone's energy is that of its domain.
    pub fn is_true_on(&self, platform: &Platform) -> bool {
        let unit = platform.energy.iter().find(|register| register.domain == self.domain).map(|register| register.unit);
        match (self.domain, unit) {
            // On AMD it is one core and not all of them.
            (Domain::Cores, _) => platform.signature.vendor == Vendor::Intel,
            // The range is 2^32 of the driver's unit. On Broadwell-DE that is four times the true one.
            (Domain::Dram, Some(EnergyUnit::Fixed(joules))) => {
                self.range_microjoules as f64 / 1e6 < joules * 2f64.powi(33)
            }
            _ => true,
        }
    }

    /// The file with the limit of this name, `long_term` or `short_term`, in microwatts.
    pub fn limit_file(&self, host: &dyn Host, name: &str) -> Option<String> {
        let file = |index, suffix| format!("{}/constraint_{index}_{suffix}", self.directory);
        let index = (0..3).find(|&index| host.read(&file(index, "name")).is_ok_and(|found| found == name))?;
        Some(file(index, "power_limit_uw"))
    }
}

/// Every zone that can be identified. It is an error if zones are listed and none can be, as when their links dangle.
///
/// The caller must ask [`Zone::is_true_on`] before it believes one.
pub fn zones(host: &dyn Host) -> io::Result<Vec<Zone>> {
    let (mut zones, mut failure) = (Vec::new(), None);
    // `intel-rapl-mmio:N` is a second view of the same package.
    for entry in host.list(CLASS)?.iter().filter(|entry| entry.starts_with("intel-rapl:")) {
        match zone(host, entry) {
            Ok(zone) => zones.extend(zone),
            Err(error) => failure = Some(error),
        }
    }
    failure.filter(|_| zones.is_empty()).map_or(Ok(zones), Err)
}

fn zone(host: &dyn Host, entry: &str) -> io::Result<Option<Zone>> {
    let directory = format!("{CLASS}/{entry}");
    let name = host.read(&format!("{directory}/name"))?;
    let top = match entry.rsplit_once(':') {
        Some((parent, _)) if parent.contains(':') => host.read(&format!("{CLASS}/{parent}/name"))?,
        _ => name.clone(),
    };
    let domain = match name.split('-').next() {
        Some("package") => Domain::Package,
        Some("psys") => Domain::Platform,
        Some("core") => Domain::Cores,
        Some("uncore") => Domain::Graphics,
        Some("dram") => Domain::Dram,
        _ => return Ok(None),
    };
    let range = host.read(&format!("{directory}/max_energy_range_uj"))?.parse().ok().filter(|&range| range > 0);
    Ok(place(&top).zip(range).map(|((socket, die), range_microjoules)| Zone {
        directory,
        socket,
        die,
        domain,
        range_microjoules,
    }))
}

/// The socket and die in a top zone's name. The number in its directory's name is neither.
fn place(name: &str) -> Option<(u32, Option<u32>)> {
    match name.split('-').collect::<Vec<_>>()[..] {
        ["psys"] => Some((0, None)),
        ["package" | "psys", socket] => Some((socket.parse().ok()?, None)),
        ["package", socket, "die", die] => Some((socket.parse().ok()?, Some(die.parse().ok()?))),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::hw::linux::tests::tree;

    #[test]
    fn zones_are_placed_by_name_and_the_second_view_is_skipped() {
        let names = [
            ("intel-rapl:0", "psys"),
            ("intel-rapl:1", "package-3-die-1"),
            ("intel-rapl:1:0", "dram"),
            ("intel-rapl-mmio:0", "package-0"),
        ];
        let (_root, host) = tree(names.iter().flat_map(|(zone, name)| {
            [(format!("{CLASS}/{zone}/name"), *name), (format!("{CLASS}/{zone}/max_energy_range_uj"), "1000")]
        }));
        let found: Vec<_> = zones(&host).unwrap().iter().map(|zone| (zone.domain, zone.socket, zone.die)).collect();
        assert_eq!(found, [(Domain::Platform, 0, None), (Domain::Package, 3, Some(1)), (Domain::Dram, 3, Some(1))]);
    }

    #[test]
    fn zones_that_the_driver_gets_wrong_are_not_believed() {
        let is_true = |signature: &str, domain, range_microjoules| {
            let zone = Zone { directory: String::new(), socket: 0, die: None, domain, range_microjoules };
            zone.is_true_on(&Platform::typical(signature.parse().unwrap()))
        };
        assert!(!is_true("GenuineIntel-6-56", Domain::Dram, 262_143_328_850));
        assert!(is_true("GenuineIntel-6-56", Domain::Dram, 65_712_999_613));
        assert!(is_true("GenuineIntel-6-8F", Domain::Dram, 262_143_328_850));
        assert!(!is_true("AuthenticAMD-25-1", Domain::Cores, 65_532_610_987));
    }

    #[test]
    fn dangling_links_are_an_error_and_not_an_empty_list() {
        let (root, host) = tree([(format!("{CLASS}/other"), "")]);
        std::os::unix::fs::symlink("../../devices/gone", root.path().join(CLASS).join("intel-rapl:0")).unwrap();
        assert_eq!(zones(&host).unwrap_err().kind(), io::ErrorKind::NotFound);
    }
}
