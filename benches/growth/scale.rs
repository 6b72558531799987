//! How a tick, a scrape and memory grow with the CPUs and with time, on the simulation.

mod timer;

use std::alloc::System;
use std::sync::Arc;
use std::time::Duration;

use corescope::config::Config;
use corescope::exposition::{self, Format, Signals};
use corescope::groups;
use corescope::sampler::Sampler;
use corescope::simulation::{Interfaces, Model, Simulation, Spec};
use stats_alloc::{INSTRUMENTED_SYSTEM, StatsAlloc};
use timer::ColdTimer;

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

/// A machine's sampler, and the least that each thing has cost it for one CPU.
struct Subject {
    cpus: u32,
    simulation: Simulation,
    sampler: Sampler,
    /// A tick's and a scrape's seconds, the sampler's bytes, and those seconds with warm caches.
    least: [f64; 5],
}

impl Subject {
    fn new(cpus: u32) -> Self {
        let simulation = Simulation::new(Spec { cores: cpus / 4, ..Spec::small(Model::IceLake, Interfaces::MSR) });
        let before = heap_bytes();
        let mut sampler = start(&simulation, Config::default());
        for _ in 0..5 {
            simulation.advance(Duration::from_secs(1));
            sampler.tick();
        }
        let mut least = [f64::INFINITY; 5];
        least[2] = (heap_bytes() - before) / f64::from(cpus);
        Self { cpus, simulation, sampler, least }
    }

    fn measure(&mut self, cold: &mut ColdTimer, body: &mut String) {
        let mut tick = || {
            self.simulation.advance(Duration::from_secs(1));
            self.sampler.tick();
        };
        let ticks = [(0, cold.seconds(&mut tick)), (3, timer::seconds(&mut tick))];
        self.simulation.advance(Duration::from_secs(1));
        let snapshot = Arc::new(self.sampler.tick().clone());
        let mut scrape = || {
            body.clear();
            exposition::encode(&snapshot, &[], Signals::ALL, Format::Text, body);
        };
        let scrapes = [(1, cold.seconds(&mut scrape)), (4, timer::seconds(&mut scrape))];
        for (index, seconds) in ticks.into_iter().chain(scrapes) {
            self.least[index] = self.least[index].min(seconds / f64::from(self.cpus));
        }
    }
}

fn main() {
    let (mut subjects, mut cold, mut body) = ([100, 200, 500, 1000].map(Subject::new), ColdTimer::new(), String::new());
    // They take turns, so that other load on the machine disturbs all alike.
    for _ in 0..100 {
        subjects.iter_mut().for_each(|subject| subject.measure(&mut cold, &mut body));
    }
    println!("Cost of a CPU, over that with 100 CPUs");
    println!(" CPUs         tick       scrape       memory    warm tick  warm scrape");
    for subject in &subjects[1..] {
        let ratios = subject.least.into_iter().zip(subjects[0].least).map(|(cost, first)| cost / first);
        println!("{:>5}{}", subject.cpus, ratios.map(|ratio| format!("{ratio:>13.2}")).collect::<String>());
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
