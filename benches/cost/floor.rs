//! A bare loop of device accesses, against which `run.py` sets a tick.
//!
//! It reads lines of `CPU REGISTER` for an MSR, or `CPU` alone for a perf group, makes those reads once a second, and
//! prints the CPU time of one round.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::time::Duration;

use corescope::hw::perf::Group;
use corescope::hw::{PerfEvent, PerfGroup};
use corescope::topology::CpuId;
use nix::time::{ClockId, clock_gettime};

const ROUNDS: u32 = 10;
const CPU_CLOCK: PerfEvent = PerfEvent { pmu: 1, config: 0, config1: 0, exclude_user: false, exclude_kernel: false };

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let Some(root) = std::env::args().nth(1).filter(|root| root != "--bench") else {
        println!("This is a part of benches/cost/run.py.");
        return Ok(());
    };
    let (mut registers, mut groups) = (Vec::new(), Vec::new());
    for line in io::stdin().lines() {
        let line = line?;
        match line.split_once(' ') {
            Some((cpu, register)) => {
                registers.push((File::open(format!("{root}/dev/cpu/{cpu}/msr"))?, register.parse()?))
            }
            None => groups.push(Group::open(CpuId(line.parse()?), &[CPU_CLOCK], None)?),
        }
    }
    let cpu_time = || clock_gettime(ClockId::CLOCK_PROCESS_CPUTIME_ID).map(Duration::from);
    let began = cpu_time()?;
    for _ in 0..ROUNDS {
        std::thread::sleep(Duration::from_secs(1));
        registers.iter().try_for_each(|(device, register)| device.read_exact_at(&mut [0; 8], *register))?;
        groups.iter_mut().try_for_each(|group| group.read().map(drop))?;
    }
    println!("{}", ((cpu_time()? - began) / ROUNDS).as_secs_f64());
    Ok(())
}
