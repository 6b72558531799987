//! A steady tick allocates nothing. It is a program of its own, because it counts the whole process's allocations.

use std::alloc::System;
use std::time::Duration;

use corescope::config::Config;
use corescope::groups;
use corescope::input::{Located, Origin};
use corescope::sampler::Sampler;
use corescope::simulation::{Interfaces, Model, Simulation, Spec};
use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};

#[global_allocator]
static HEAP: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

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
            // Each minute the sampler looks for sources that have appeared, so the count stops short of that.
            let [_, steady] = [65, 50].map(|ticks| {
                let region = Region::new(HEAP);
                for _ in 0..ticks {
                    simulation.advance(Duration::from_secs(1));
                    sampler.tick();
                }
                region.change().allocations + region.change().reallocations
            });
            assert_eq!(steady, 0, "{model:?} {interfaces:?} {names:?}");
        }
    }
}
