//! Help, completions and the manual page.

use crate::harness::{corescope, finish, stdout};

#[test]
fn completions_offer_commands_and_flags() {
    for shell in ["bash", "zsh", "fish"] {
        let script = stdout(&["completions", shell]);
        assert!(script.contains("doctor") && script.contains("host-root"), "{shell}");
    }
}

#[test]
fn the_manual_page_has_each_command_and_the_shared_flags_once() {
    let page = stdout(&["man"]);
    assert!(page.contains(".TH corescope 1") && page.contains(".SS \"corescope stat\""));
    assert_eq!(page.matches("dev, sys, proc and var").count(), 1);
}

#[test]
fn help_shows_only_flags_that_bear_on_the_command() {
    assert!(stdout(&["serve", "--help"]).contains("--listen"));
    assert!(!stdout(&["topology", "--help"]).contains("--listen"));
}

#[test]
fn a_closed_pipe_ends_a_command_quietly() {
    for args in [&["man"][..], &["completions", "bash"], &["groups", "--json", "--cpu=AuthenticAMD-25-1"]] {
        let (_, writer) = std::io::pipe().unwrap();
        let outcome = finish(corescope(args).stdout(writer));
        assert_eq!((outcome.status, outcome.stderr.as_str()), (Some(0), ""));
    }
}
