//! Finds where a workload may run. A pod's own cpuset is wide: it is its containers that are pinned.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use crate::attribution::Placement;
use crate::attribution::classify::{Owner, classify};
use crate::hw::cgroup::Cgroups;
use crate::topology::CpuId;

/// The most cgroups that are looked at in one workload.
const MAX_PARTS: usize = 512;

type Cpuset = Option<BTreeSet<CpuId>>;

pub fn survey(cgroups: &mut dyn Cgroups, path: &Path, owner: &Owner) -> Placement {
    let above = path.ancestors().skip(1).find_map(|ancestor| cgroups.cpus(ancestor));
    let own = cgroups.cpus(path).or_else(|| above.clone());
    let leaves = leaves(cgroups, path, &own, owner);
    let pinned: BTreeSet<CpuId> = leaves.keys().filter(|&cpus| *cpus != own).flatten().flatten().copied().collect();
    let reserved = if own == above && !pinned.is_empty() { Some(pinned) } else { own };
    let total: f64 = leaves.values().sum();
    Placement { parts: leaves.into_iter().map(|(cpus, seconds)| (cpus, seconds / total)).collect(), reserved }
}

/// The cpusets of the workload's innermost cgroups, each with the CPU time that they have used so far.
fn leaves(cgroups: &mut dyn Cgroups, top: &Path, own: &Cpuset, owner: &Owner) -> BTreeMap<Cpuset, f64> {
    let mut leaves = BTreeMap::new();
    let (mut pending, mut found) = (vec![(top.to_owned(), own.clone())], 0);
    while let Some((path, cpus)) = pending.pop() {
        let mut children = Vec::new();
        // One that has vanished has no children and no time.
        let _ = cgroups.children(&path, &mut |name, _| {
            found += 1;
            children.extend((found <= MAX_PARTS).then(|| path.join(name)));
        });
        children.retain(|child| !owner.may_enclose() || classify(child, Some(owner)).is_none());
        if children.is_empty() {
            let seconds = cgroups.cpu_time(&path, None).unwrap_or_default().as_secs_f64();
            *leaves.entry(cpus).or_default() += seconds.max(1e-9);
            continue;
        }
        for child in children {
            let cpus = cgroups.cpus(&child).or_else(|| cpus.clone());
            pending.push((child, cpus));
        }
    }
    leaves
}
