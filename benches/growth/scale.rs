//! How a tick, a scrape and memory grow with the CPUs and with time, on the simulation.

use std::alloc::System;
use std::sync::Arc;
use std::time::Duration;

use corescope::config::Config;
use corescope::exposition::{self, Format, Signals};
use corescope::groups;
use corescope::sampler::Sampler;
use corescope::simulation::{Interfaces, Model, Simulation, Spec};
use nix::time::{ClockId, clock_gettime};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn heap_bytes() -> f64 {
    HEAP.stats().bytes_allocated as f64 - HEAP.stats().bytes_deallocated as f64
}

fn start(simulation: &Simulation, config: Config) -> Sampler {
    let machine = simulation.machine(&config).expect("the simulation has a topology");
    let groups = groups::select(&config, &machine.platform).expect("the default groups are valid");
    Sampler::start_inline(config, machine, groups)
}

/// The least CPU time of many runs, which other load on the machine disturbs least.
fn least_seconds(mut work: impl FnMut()) -> f64 {
    let cpu_time = || Duration::from(clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).expect("Linux has it"));
    let time = |_| {
        let began = cpu_time();
        work();
        (cpu_time() - began).as_secs_f64()
    };
    (0..50).map(time).fold(f64::INFINITY, f64::min)
}

/// A tick's seconds, a scrape's seconds and the sampler's bytes, each for one CPU.
fn cost_per_cpu(cpus: u32) -> [f64; 3] {
    let simulation = Simulation::new(Spec { cores: cpus / 4, ..Spec::small(Model::IceLake, Interfaces::MSR) });
    let before = heap_bytes();
    let mut sampler = start(&simulation, Config::default());
    let tick = least_seconds(|| {
        simulation.advance(Duration::from_secs(1));
        sampler.tick();
    });
    let bytes = heap_bytes() - before;
    let (snapshot, mut body) = (Arc::new(sampler.tick().clone()), String::new());
    let scrape = least_seconds(|| {
        body.clear();
        exposition::encode(&snapshot, &[], Signals::ALL, Format::Text, &mut body);
    });
    [tick, scrape, bytes].map(|total| total / f64::from(cpus))
}

fn main() {
    println!("Cost of a CPU, over that with 100 CPUs\n CPUs   tick  scrape  memory");
    let first = cost_per_cpu(100);
    for cpus in [200, 500, 1000] {
        let cost = cost_per_cpu(cpus);
        let [tick, scrape, memory] = [0, 1, 2].map(|index| cost[index] / first[index]);
        println!("{cpus:>5} {tick:>6.2} {scrape:>7.2} {memory:>7.2}");
    }

    let simulation = Simulation::new(Spec { workloads: true, ..Spec::small(Model::IceLake, Interfaces::MSR) });
    let config = Config { interval: Duration::from_secs(10), ..Config::default() };
    let (before, interval) = (heap_bytes(), config.interval);
    let mut sampler = start(&simulation, config);
    let [early, late] = [1000, 999_000].map(|ticks| {
        let mut most: f64 = 0.0;
        for _ in 0..ticks {
            simulation.advance(interval);
            sampler.tick();
            most = most.max(heap_bytes() - before);
        }
        most
    });
    println!(
        "\nMost memory in a million ticks with a new job every 24, over that in the first thousand: {:.3}",
        late / early
    );
}
