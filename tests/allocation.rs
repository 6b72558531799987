//! A steady tick allocates nothing. It is a program of its own, because it counts the whole process's allocations.

use std::alloc::System;
use std::time::Duration;

use corescope::config::Config;
use corescope::groups;
use corescope::hw::Host;
use corescope::input::{Located, Origin};
use corescope::sampler::Sampler;
use corescope::simulation::{Interfaces, Model, Simulation, Spec};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

fn allocations(times: usize, mut work: impl FnMut()) -> usize {
    let region = Region::new(HEAP);
    (0..times).for_each(|_| work());
    region.change().allocations + region.change().reallocations
}

#[test]
fn a_steady_tick_allocates_nothing() {
    let rotating = ["ipc", "branch", "cache", "tlb", "topdown", "memory"];
    for model in [Model::IceLake, Model::Zen4] {
        for (interfaces, names) in
            [(Interfaces::MSR, &rotating[..]), (Interfaces::ALL, &rotating), (Interfaces::ALL, &rotating[..2])]
        {
            let simulation = Simulation::new(Spec::small(model, interfaces));
            let groups =
                names.iter().map(|&name| Located { value: name.into(), origin: Origin::new("test") }).collect();
            let state_dir = tempfile::tempdir().unwrap();
            let config = Config { groups, state_dir: Some(state_dir.path().into()), ..Config::default() };
            let machine = simulation.machine(&config).unwrap();
            let groups = groups::select(&config, &machine.platform).unwrap();
            let mut sampler = Sampler::start_inline(config, machine, groups);
            let mut tick = || {
                simulation.advance(Duration::from_secs(1));
                sampler.tick();
            };
            // Each minute the sampler looks for sources that have appeared, so the count stops short of that.
            let [_, steady] = [65, 50].map(|ticks| allocations(ticks, &mut tick));
            // The simulation itself allocates to answer this one read of each tick.
            let online = simulation.open("sys/devices/system/cpu/online").unwrap();
            let simulations_own = allocations(50, || assert!(online.read(&mut [0; 64]).is_ok()));
            assert_eq!(steady, simulations_own, "{model:?} {interfaces:?} {names:?}");
        }
    }
}
