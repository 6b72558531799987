//! `pause` and `resume` against a running agent.

use crate::harness::{Agent, eventually, run, stdout};

/// The CPUs whose counters are lent, and whether CPU 1 has events and a clock.
fn state(agent: &Agent) -> (String, bool, bool) {
    let body = agent.get("/metrics").1;
    let paused = body.lines().find_map(|line| line.strip_prefix("corescope_counters_paused ")).unwrap();
    let has = |family| body.contains(&format!("corescope_thread_{family}_total{{cpu=\"1\","));
    (paused.trim_end_matches(".0").to_owned(), has("events"), has("aperf_cycles"))
}

#[test]
fn counters_stay_lent_through_a_restart_until_the_last_id_resumes() {
    let dir = tempfile::tempdir().unwrap();
    let state_dir = format!("--state-dir={}", dir.path().display());
    let start = || Agent::start(&["--demo", "--interval=50ms", &state_dir]);
    let wait_for = |agent: &Agent, paused: &str, events| {
        eventually("the counters to follow", || (state(agent) == (paused.into(), events, true)).then_some(()));
    };
    let mut agent = start();
    wait_for(&agent, "0", true);
    stdout(&["pause", "--id=a", "--cpus=0-3", "--timeout=2m", &state_dir]);
    stdout(&["pause", "--id=b", "--cpus=1", "--timeout=2m", &state_dir]);
    wait_for(&agent, "4", false);

    agent.stop();
    let agent = start();
    assert_eq!(state(&agent), ("4".into(), false, true));
    stdout(&["resume", "--id=a", &state_dir]);
    wait_for(&agent, "1", false);
    stdout(&["resume", "--id=b", &state_dir]);
    wait_for(&agent, "0", true);
}

#[test]
fn without_an_agent_the_counters_are_free_at_once() {
    let dir = tempfile::tempdir().unwrap();
    let outcome = run(&["pause", "--id=a", "--state-dir", dir.path().to_str().unwrap()]);
    assert_eq!(outcome.status, Some(0));
    assert!(outcome.stderr.contains("no agent"), "{}", outcome.stderr);
}

#[test]
fn an_id_cannot_be_a_path() {
    assert_eq!(run(&["resume", "--id=../accounts", "--state-dir=/nonexistent"]).status, Some(2));
}
