//! Flags, variables and the file.

use crate::harness::{corescope, finish, run};

#[test]
fn a_bad_flag_or_variable_is_bad_usage() {
    for outcome in [run(&["--interval", "5ms"]), finish(corescope(&[]).env("CORESCOPE_INTERVAL", "5ms"))] {
        assert_eq!(outcome.status, Some(2));
        assert!(outcome.stderr.contains("from 10ms to 30s"), "{}", outcome.stderr);
    }
}
