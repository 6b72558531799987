//! Flags, variables and the file.

use std::io::Write;

use crate::harness::{corescope, file, finish, run};

#[test]
fn a_bad_flag_or_variable_is_bad_usage() {
    for outcome in [run(&["--interval", "5ms"]), finish(corescope(&[]).env("CORESCOPE_INTERVAL", "5ms"))] {
        assert_eq!(outcome.status, Some(2));
        assert!(outcome.stderr.contains("from 10ms to 30s"), "{}", outcome.stderr);
    }
}

#[test]
fn a_bad_file_is_named_with_its_line() {
    let config = file("\u{feff}# Saved on Windows.\r\n\r\nintervall = \"1s\"\r\n");
    let path = config.path().to_str().unwrap();
    let outcome = run(&["--demo", "--config", path]);
    assert_eq!(outcome.stderr, format!("error: {path}:3: unknown key `intervall`; did you mean `interval`?\n"));
    assert_eq!(outcome.status, Some(2));
}

#[test]
fn flags_beat_variables_which_beat_the_file() {
    let config = file("host_root = \"/from/file\"");
    let mut command = corescope(&["topology"]);
    assert!(finish(command.env("CORESCOPE_CONFIG", config.path())).stderr.contains("/from/file"));
    assert!(finish(command.env("CORESCOPE_HOST_ROOT", "/from/variable")).stderr.contains("/from/variable"));
    assert!(finish(command.arg("--host-root=/from/flag")).stderr.contains("/from/flag"));
}

#[test]
fn a_piped_file_sets_both_the_log_and_the_machine() {
    let (reader, mut writer) = std::io::pipe().unwrap();
    writer.write_all(b"demo = true\nlog.format = \"json\"").unwrap();
    drop(writer);
    let outcome = finish(corescope(&["stat", "--count=0", "--config=/dev/stdin"]).stdin(reader));
    let line: serde_json::Value = serde_json::from_str(outcome.stderr.lines().next().unwrap()).unwrap();
    assert!(line["level"] == "WARN" && line["message"].as_str().unwrap().contains("simulated"), "{line}");
}
