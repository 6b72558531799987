use std::collections::BTreeMap;
use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::node::{Node, pod};

#[derive(Clone, Debug)]
enum Step {
    Run { cgroup: u32, cpu: usize, seconds: f64, pinned: bool },
    Remove(u32),
    Name(u32),
    Meters([bool; 2]),
    Aperf(bool),
    Enable(bool),
    Restart { orderly: bool, reboot: bool, down: u8 },
    Tick,
}

fn step() -> impl Strategy<Value = Step> {
    let run = (0..12_u32, 0..4_usize, 0.0..1.5, any::<bool>());
    prop_oneof![
        12 => run.prop_map(|(cgroup, cpu, seconds, pinned)| Step::Run { cgroup, cpu, seconds, pinned }),
        4 => (0..12_u32).prop_map(Step::Remove),
        2 => (0..12_u32).prop_map(Step::Name),
        2 => any::<[bool; 2]>().prop_map(Step::Meters),
        1 => any::<bool>().prop_map(Step::Aperf),
        1 => prop::bool::weighted(0.7).prop_map(Step::Enable),
        1 => (any::<[bool; 2]>(), 0..3_u8).prop_map(|([orderly, reboot], down)| Step::Restart { orderly, reboot, down }),
        12 => Just(Step::Tick),
    ]
}

fn path(cgroup: u32) -> String {
    match cgroup % 4 {
        0 => pod(cgroup),
        1 => format!("k3s.service/{}", pod(cgroup)),
        2 => format!("slurm/uid_{cgroup}/job_1"),
        _ => format!("s{cgroup}.slice/a.service"),
    }
}

/// What a Prometheus that scrapes every tick would add up.
#[derive(Default)]
struct Observer {
    /// By kind, tenant and start time.
    last: BTreeMap<(String, u64), u64>,
    increases: u64,
}

impl Observer {
    fn scrape(&mut self, node: &Node) {
        let microjoules = |joules: f64| (joules * 1e6).round() as u64;
        for sample in node.snapshot.series("tenant_energy_joules_total") {
            let labels: Vec<_> = sample.labels().take(2).collect();
            let started = node.snapshot.value("tenant_start_time_seconds", &labels).unwrap() as u64;
            let earlier = self.last.insert((format!("{labels:?}"), started), microjoules(sample.value));
            self.increases += microjoules(sample.value).checked_sub(earlier.unwrap_or(0)).expect("a total fell");
        }
        if let Some(pending) = node.snapshot.value("pending_energy_joules", &[]) {
            let measured: u64 = node.meters.iter().map(|meter| meter.microjoules).sum();
            assert_eq!(self.increases + microjoules(pending), measured);
        }
    }
}

fn apply(step: Step, node: &mut Node, observer: &mut Observer) {
    match step {
        Step::Run { cgroup, cpu, seconds, pinned } => {
            node.run(&path(cgroup), cpu, seconds);
            if pinned {
                node.pin(&path(cgroup), &[cpu as u32]);
            }
        }
        Step::Remove(cgroup) => node.remove(&path(cgroup)),
        Step::Name(cgroup) => node.name_pod(cgroup, &format!("team-{}", cgroup % 3)),
        Step::Meters(answering) => node.answering = answering,
        Step::Aperf(present) => node.has_aperf = present,
        Step::Enable(enabled) => {
            node.config.accounting.enabled = enabled;
            node.accountant.as_mut().unwrap().reconfigure(&node.config);
        }
        Step::Restart { orderly, reboot, down } => {
            if orderly {
                node.stop();
            }
            node.accountant = None;
            if reboot {
                node.reboot();
            }
            (0..down).for_each(|_| node.tick());
            node.start();
            if reboot && !orderly {
                *observer = Observer::default();
            }
        }
        Step::Tick => {
            node.tick();
            observer.scrape(node);
        }
    }
}

#[test]
fn energy_that_gets_its_owner_while_there_are_no_series_is_served_later() {
    let restart = Step::Restart { orderly: true, reboot: false, down: 30 };
    for (hiding, name_wait, ticks) in [(Step::Enable(false), 2, 3), (Step::Meters([false; 2]), 15, 20), (restart, 2, 0)]
    {
        let mut node = Node::new(|settings| {
            [settings.workload_retention, settings.tenant_retention, settings.name_wait] =
                [0, 0, name_wait].map(Duration::from_secs);
        });
        // The job waits for a prolog's file that never comes.
        node.world().jobs = Some(BTreeMap::new());
        let mut observer = Observer::default();
        let run = Step::Run { cgroup: 2, cpu: 0, seconds: 1.0, pinned: false };
        let beginning = vec![run, Step::Tick, Step::Remove(2), Step::Tick, hiding.clone()];
        let ending = vec![Step::Enable(true), Step::Meters([true; 2]), Step::Tick];
        let steps = [beginning, vec![Step::Tick; ticks], ending].concat();
        steps.into_iter().for_each(|step| apply(step, &mut node, &mut observer));
        assert_eq!(node.tenant("2"), Some(1.0), "{hiding:?}");
    }
}

#[test]
fn a_carried_claim_takes_nothing_while_accounting_is_off() {
    let mut node = Node::new(|settings| settings.idle_watts = Some(5.0));
    node.has_aperf = false;
    // `/proc/stat` rounds this down, so a little is claimed early.
    node.run("a.service", 0, 0.504);
    node.tick();
    let before = node.tenant("unattributed").unwrap();
    for step in [Step::Enable(false), Step::Tick, Step::Enable(true), Step::Tick] {
        apply(step, &mut node, &mut Observer::default());
    }
    assert!((node.tenant("unattributed").unwrap() - before - 20.0).abs() < 1e-5);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), cases: 64, ..ProptestConfig::default() })]

    #[test]
    fn the_tenants_increases_sum_exactly_to_the_measured_energy(
        steps in prop::collection::vec(step(), 0..120),
        idle_watts in prop::option::of(0.0..14.0),
        max_workloads in 0..8_usize,
        seconds in prop::array::uniform3(0..4_u64),
    ) {
        let mut node = Node::new(|settings| {
            [settings.workload_retention, settings.tenant_retention, settings.name_wait] = seconds.map(Duration::from_secs);
            (settings.idle_watts, settings.max_workloads) = (idle_watts, max_workloads);
        });
        let mut observer = Observer::default();
        let ending = [Step::Enable(true), Step::Meters([true; 2])].into_iter().chain(vec![Step::Tick; 5]);
        steps.into_iter().chain(ending).for_each(|step| apply(step, &mut node, &mut observer));
        prop_assert_eq!(observer.increases, node.meters.iter().map(|meter| meter.microjoules).sum::<u64>());
    }
}
