//! What this process may do, and how whoever started it would grant more.

use std::path::Path;
use std::{env, fs};

use caps::{CapSet, Capability, CapsHashSet};
use nix::unistd::{geteuid, getppid};

/// What started this process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Launcher {
    Shell,
    Systemd,
    Container,
    Kubernetes,
}

#[derive(Clone, Debug)]
pub struct Privilege {
    pub uid: u32,
    pub capabilities: CapsHashSet,
    /// Capabilities held in a user namespace, as in a rootless container, count for nothing with the hardware.
    pub in_user_namespace: bool,
    pub launcher: Launcher,
}

impl Privilege {
    /// These facts are about the process, so they do not come from the host root.
    pub fn current() -> Self {
        let launcher = if env::var_os("KUBERNETES_SERVICE_HOST").is_some() {
            Launcher::Kubernetes
        } else if ["/.dockerenv", "/run/.containerenv"].iter().any(|mark| Path::new(mark).exists()) {
            Launcher::Container
        } else if env::var_os("INVOCATION_ID").is_some() && getppid().as_raw() == 1 {
            Launcher::Systemd
        } else {
            Launcher::Shell
        };
        let maps_every_user = |map: String| map.split_whitespace().eq(["0", "0", "4294967295"]);
        Self {
            uid: geteuid().as_raw(),
            capabilities: caps::read(None, CapSet::Effective).unwrap_or_default(),
            in_user_namespace: !fs::read_to_string("/proc/self/uid_map").map_or(true, maps_every_user),
            launcher,
        }
    }

    pub fn has(&self, capability: Capability) -> bool {
        self.capabilities.contains(&capability)
    }

    /// How to give the process `capability`.
    pub fn grant(&self, capability: Capability) -> String {
        let name = capability.to_string();
        let short = name.trim_start_matches("CAP_");
        match self.launcher {
            Launcher::Shell if self.uid == 0 => format!("grant {name}"),
            Launcher::Shell => format!("run with `sudo`, which grants {name}"),
            Launcher::Systemd => {
                format!("add {name} to the unit's `AmbientCapabilities=` and `CapabilityBoundingSet=`")
            }
            // Container runtimes pass capabilities only to root.
            Launcher::Container => format!("run the container with `--user 0 --cap-add {short}`"),
            Launcher::Kubernetes => {
                format!("set `runAsUser: 0` and `capabilities.add: [{short}]` in the securityContext")
            }
        }
    }

    /// How to open files that only root may.
    pub fn become_root(&self) -> &'static str {
        match self.launcher {
            Launcher::Shell => "run with `sudo`",
            Launcher::Systemd => "add CAP_DAC_OVERRIDE to the unit's `AmbientCapabilities=`, or run it as root",
            Launcher::Container => "run the container with `--user 0`",
            Launcher::Kubernetes => "set `runAsUser: 0` in the securityContext",
        }
    }

    /// How to let the MSR devices through the device cgroup.
    pub fn allow_msr_devices(&self) -> &'static str {
        match self.launcher {
            Launcher::Shell => "add the device rule `c 202:* rw` to this process's cgroup",
            Launcher::Systemd => "add `DeviceAllow=char-cpu/msr rw` to the unit",
            Launcher::Container => "run the container with `--device-cgroup-rule 'c 202:* rw'`",
            Launcher::Kubernetes => "set `privileged: true` in the securityContext, or use the perf source",
        }
    }
}
