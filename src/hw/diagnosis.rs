//! Why an access failed, and what would fix it.

use std::fmt;
use std::io;

use nix::errno::Errno;

use super::{Host, MsrDriver, powercap};
use crate::topology::CpuId;

#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize)]
pub struct Diagnosis {
    pub cause: String,
    pub remedy: Option<String>,
}

impl Diagnosis {
    pub fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: Some(remedy.into()) }
    }

    /// Nothing can be done about it.
    pub fn plain(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: None }
    }
}

impl fmt::Display for Diagnosis {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.cause)?;
        self.remedy.as_ref().map_or(Ok(()), |remedy| write!(f, ": {remedy}"))
    }
}

/// The errno of `error`, which unlike the error can be kept and compared.
pub fn errno(error: &io::Error) -> Errno {
    match error.kind() {
        io::ErrorKind::NotFound => Errno::ENOENT,
        _ => error.raw_os_error().map_or(Errno::EIO, Errno::from_raw),
    }
}

const MORE_DESCRIPTORS: &str = "raise the limit with `ulimit -n` or LimitNOFILE=";

pub fn msr_open(host: &dyn Host, cpu: CpuId, driver: MsrDriver, errno: Errno) -> Diagnosis {
    let path = host.locate(&driver.path(cpu));
    match (errno, driver) {
        (Errno::ENOENT, MsrDriver::Kernel) => Diagnosis::new(format!("{path} does not exist"), "run `modprobe msr`"),
        (Errno::ENOENT, MsrDriver::Safe) => {
            Diagnosis::new(format!("{path} does not exist"), "install msr-safe and run `modprobe msr-safe`")
        }
        (Errno::EACCES, _) => Diagnosis::new(format!("{path} may not be opened by this user"), "run as root"),
        (Errno::EPERM, _) => Diagnosis::new(
            format!("opening {path} is not permitted"),
            "grant CAP_SYS_RAWIO, and in a container the device rule `c 202:* rw`",
        ),
        (Errno::EMFILE, _) => Diagnosis::new(format!("no descriptor is left for {path}"), MORE_DESCRIPTORS),
        _ => Diagnosis::plain(format!("cannot open {path}: {}", errno.desc())),
    }
}

const LOAD_ALLOWLIST: &str = "run `corescope allowlist > /dev/cpu/msr_allowlist`";

pub fn msr_read(cpu: CpuId, register: u32, errno: Errno) -> Diagnosis {
    match errno {
        Errno::EACCES => Diagnosis::new(format!("msr-safe does not allow register {register:#x}"), LOAD_ALLOWLIST),
        Errno::EIO => Diagnosis::plain(format!("CPU {cpu} faults on register {register:#x}")),
        _ => Diagnosis::plain(format!("cannot read register {register:#x} of CPU {cpu}: {}", errno.desc())),
    }
}

pub fn msr_write(host: &dyn Host, cpu: CpuId, register: u32, errno: Errno) -> Diagnosis {
    let locked = host.read("sys/kernel/security/lockdown").is_ok_and(|modes| !modes.contains("[none]"));
    match errno {
        Errno::EPERM if locked => {
            Diagnosis::new("kernel lockdown forbids MSR writes", "use the perf source, or boot with `lockdown=none`")
        }
        Errno::EPERM => Diagnosis::new(
            "the msr module forbids writes",
            "use the perf source, or run `echo on > /sys/module/msr/parameters/allow_writes`",
        ),
        Errno::EACCES => Diagnosis::new(format!("msr-safe does not allow writing {register:#x}"), LOAD_ALLOWLIST),
        _ => Diagnosis::plain(format!("cannot write register {register:#x} of CPU {cpu}: {}", errno.desc())),
    }
}

pub fn perf_open(host: &dyn Host, errno: Errno) -> Diagnosis {
    let paranoid = host.read("proc/sys/kernel/perf_event_paranoid").ok().and_then(|text| text.parse::<i32>().ok());
    match (errno, paranoid) {
        (Errno::EACCES, Some(level @ 3..)) => Diagnosis::new(
            format!("perf_event_paranoid is {level}, at which CAP_PERFMON is not enough"),
            "run `sysctl kernel.perf_event_paranoid=2`, or grant CAP_SYS_ADMIN",
        ),
        (Errno::EACCES, _) => Diagnosis::new(
            "perf_event_paranoid forbids counting on a whole CPU",
            "grant CAP_PERFMON, or run `sysctl kernel.perf_event_paranoid=0`",
        ),
        (Errno::EPERM | Errno::ENOSYS, _) => {
            Diagnosis::new("perf_event_open is filtered", "allow it in the seccomp profile, or grant CAP_PERFMON")
        }
        (Errno::EMFILE, _) => Diagnosis::new("no descriptor is left for perf events", MORE_DESCRIPTORS),
        _ => Diagnosis::plain(format!("perf_event_open fails: {}", errno.desc())),
    }
}

/// The kernel lists no PMU called `name`, which `module` would provide.
pub fn no_pmu(name: &str, module: Option<&str>, guest: bool) -> Diagnosis {
    let cause = format!("the kernel has no {name} PMU");
    match module {
        _ if guest => Diagnosis::plain(format!("{cause}, because the hypervisor gives this guest none")),
        Some(module) => Diagnosis::new(cause, format!("run `modprobe {module}`")),
        None => Diagnosis::plain(cause),
    }
}

pub fn no_powercap_zones(host: &dyn Host, guest: bool) -> Diagnosis {
    let class = host.locate(powercap::CLASS);
    if host.list(powercap::CLASS).is_ok_and(|names| names.iter().any(|name| name.starts_with("intel-rapl:"))) {
        Diagnosis::new(format!("the links in {class} dangle"), "mount all of the host's /sys under --host-root")
    } else if guest {
        Diagnosis::plain(format!("{class} has no RAPL zone, because the hypervisor gives this guest no energy meter"))
    } else {
        Diagnosis::new(format!("{class} has no RAPL zone"), "run `modprobe intel_rapl_msr`")
    }
}

pub fn file(host: &dyn Host, path: &str, errno: Errno) -> Diagnosis {
    let path = host.locate(path);
    match errno {
        Errno::EACCES => Diagnosis::new(format!("only root may read {path}"), "run as root"),
        Errno::EMFILE => Diagnosis::new(format!("no descriptor is left for {path}"), MORE_DESCRIPTORS),
        _ => Diagnosis::plain(format!("cannot read {path}: {}", errno.desc())),
    }
}
