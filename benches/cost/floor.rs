//! A bare loop of device accesses, against which `run.py` sets a tick.
//!
//! It reads lines of `CPU REGISTER` for an MSR, or `CPU` alone for a perf group, makes those reads once a second, and
//! prints the CPU time of one round: by one thread, and by two as the agent has.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use corescope::hw::perf::Group;
use corescope::hw::{PerfEvent, PerfGroup};
use corescope::topology::CpuId;
use nix::time::{ClockId, clock_gettime};

type Access = Box<dyn FnMut() -> io::Result<()> + Send>;

const ROUNDS: u32 = 10;
const CPU_CLOCK: PerfEvent = PerfEvent { pmu: 1, config: 0, config1: 0, exclude_user: false, exclude_kernel: false };

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let Some(root) = std::env::args().nth(1).filter(|root| root != "--bench") else {
        println!("This is a part of benches/cost/run.py.");
        return Ok(());
    };
    let mut accesses: Vec<Access> = Vec::new();
    for line in io::stdin().lines() {
        let line = line?;
        accesses.push(if let Some((cpu, register)) = line.split_once(' ') {
            let (device, register) = (File::open(format!("{root}/dev/cpu/{cpu}/msr"))?, register.parse()?);
            Box::new(move || device.read_exact_at(&mut [0; 8], register))
        } else {
            let mut group = Group::open(CpuId(line.parse()?), &[CPU_CLOCK], None)?;
            Box::new(move || group.read().map(drop))
        });
    }
    println!("{} {}", round(&mut accesses, 1)?.as_secs_f64(), round(&mut accesses, 2)?.as_secs_f64());
    Ok(())
}

fn round(accesses: &mut [Access], threads: usize) -> nix::Result<Duration> {
    let cpu_time = || clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).map(Duration::from);
    let began = cpu_time()?;
    std::thread::scope(|scope| {
        for share in accesses.chunks_mut(accesses.len().div_ceil(threads)) {
            scope.spawn(|| {
                for _ in 0..ROUNDS {
                    std::thread::sleep(Duration::from_secs(1));
                    share.iter_mut().for_each(|access| access().expect("the device answers"));
                }
            });
        }
    });
    Ok((cpu_time()? - began) / ROUNDS)
}
