//! `corescope stat`.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use nix::sys::signal::Signal;
use serde_json::Value;

use crate::harness::{corescope, finish, run, signal, stdout};

const STAT: [&str; 3] = ["stat", "--demo", "--interval=50ms"];

fn with<'a>(args: &[&'a str]) -> Vec<&'a str> {
    [&STAT, args].concat()
}

#[test]
fn each_interval_has_a_table_with_a_row_for_each_place() {
    let text = stdout(&["stat", "--demo", "--count=2", "--by=core"]);
    let last = text.split("\n\n").filter(|block| block.contains("package W")).last().unwrap();
    assert!(last.contains("MHz") && last.contains("c6 %") && text.contains("instructions_per_cycle"), "{text}");
    assert_eq!(last.lines().count(), 1 + 1 + 2 + 16, "{text}");
}

#[test]
fn a_command_gets_one_reading_of_its_whole_run() {
    let reading: Value = serde_json::from_str(&stdout(&["stat", "--demo", "--json", "--", "sleep", "1.2"])).unwrap();
    let all = |name: &str| reading["rows"][0]["values"][name].as_f64().unwrap();
    assert!(reading["seconds"].as_f64().unwrap() >= 1.2);
    assert!(all("package_joules") > 0.0 && all("package_watts") > 84.0, "{reading}");
    let instructions_per_cycle = all("events:instructions") / all("events:cycles");
    assert!((all("instructions_per_cycle") / instructions_per_cycle - 1.0).abs() < 0.1, "{reading}");
}

#[test]
fn the_commands_status_is_passed_on() {
    for (command, status) in
        [(&["sh", "-c", "exit 7"][..], 7), (&["sh", "-c", "kill -TERM $$"], 143), (&["/no/such"], 127)]
    {
        assert_eq!(run(&with(&[&["--"], command].concat())).status, Some(status), "{command:?}");
    }
}

#[test]
fn csv_has_one_header_and_can_go_to_a_file() {
    let file = crate::harness::file("");
    assert_eq!(stdout(&["stat", "--demo", "--csv", "-n2", "--output", file.path().to_str().unwrap()]), "");
    let text = std::fs::read_to_string(&file).unwrap();
    assert!(text.starts_with("timestamp,seconds,level,socket,id,name,value\n") && text.contains(",socket,1,,"));
    assert_eq!(text.matches("timestamp").count(), 1);
}

#[test]
fn ctrl_c_and_a_closed_pipe_end_it_cleanly() {
    let mut child = corescope(&STAT).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
    lines.next().unwrap().unwrap();
    signal(&child, Signal::SIGINT);
    lines.for_each(drop);
    assert_eq!(child.wait().unwrap().code(), Some(0));

    let (_, writer) = std::io::pipe().unwrap();
    assert_eq!(finish(corescope(&STAT).stdout(writer)).status, Some(0));
}

#[test]
fn the_agents_state_is_left_alone() {
    let state = tempfile::tempdir().unwrap();
    stdout(&with(&["-n1", "--state-dir", state.path().to_str().unwrap()]));
    assert_eq!(std::fs::read_dir(&state).unwrap().count(), 0);
}

#[test]
fn ignored_signals_and_a_quit_cost_neither_the_reading_nor_the_status() {
    let stat = [
        env!("CARGO_BIN_EXE_corescope"),
        "stat",
        "--demo",
        "--",
        "sh",
        "-c",
        "kill -HUP $PPID; kill -QUIT $PPID; sleep 0.2; exit 3",
    ];
    let outcome = crate::harness::finish(crate::harness::command("env", &["--ignore-signal=CHLD,HUP"]).args(stat));
    assert_eq!(outcome.status, Some(3), "{}", outcome.stderr);
    assert!(outcome.stdout.contains("package W"), "{}", outcome.stdout);
}
