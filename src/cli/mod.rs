//! The command line. Each command has a file with its arguments and a `run`.

mod allowlist;
mod check;
mod doctor;
mod events;
mod groups;
mod options;
mod pause;
mod report;
mod resume;
mod selftest;
mod serve;
mod stat;
mod topology;

use std::process::ExitCode;

use clap::Parser;

use crate::input::InputError;

/// Why a command did not succeed.
#[derive(Debug, thiserror::Error)]
pub enum Failure {
    /// Bad usage or configuration: exit status 2.
    #[error(transparent)]
    Input(#[from] InputError),
    /// Exit status 1.
    #[error(transparent)]
    Io(#[from] std::io::Error),
    /// Exit status 1.
    #[error("{0}")]
    Other(String),
}

/// A Prometheus exporter for the CPU's own meters: energy, frequency, C-states and performance counters.
#[derive(Debug, Parser)]
#[command(name = "corescope", version, args_conflicts_with_subcommands = true)]
struct CommandLine {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    serve: serve::Args,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// Run the agent (the default)
    Serve(serve::Args),
    /// Validate the configuration and show the counter plan
    Check(check::Args),
    /// Say which sources work here, and how to fix the others
    Doctor(doctor::Args),
    /// Check the counters against known loops, and the sources against each other
    Selftest(selftest::Args),
    /// Show sockets, caches, cores and threads
    Topology(topology::Args),
    /// List events
    Events(events::Args),
    /// List groups and whether they can run here
    Groups(groups::Args),
    /// Show the readings as a table, every interval or once for a command
    Stat(stat::Args),
    /// Lend the counters to another tool
    Pause(pause::Args),
    /// Take lent counters back
    Resume(resume::Args),
    /// Print the msr-safe allowlist that the configuration needs
    Allowlist(allowlist::Args),
    /// Sum energy per tenant, workload, node or cluster from a Prometheus server
    Report(report::Args),
}

pub fn run() -> ExitCode {
    let line = CommandLine::parse();
    let outcome = match line.command.unwrap_or(Command::Serve(line.serve)) {
        Command::Serve(args) => serve::run(args),
        Command::Check(args) => check::run(args),
        Command::Doctor(args) => doctor::run(args),
        Command::Selftest(args) => selftest::run(args),
        Command::Topology(args) => topology::run(args),
        Command::Events(args) => events::run(args),
        Command::Groups(args) => groups::run(args),
        Command::Stat(args) => stat::run(args),
        Command::Pause(args) => pause::run(args),
        Command::Resume(args) => resume::run(args),
        Command::Allowlist(args) => allowlist::run(args),
        Command::Report(args) => report::run(args),
    };
    let Err(failure) = outcome else { return ExitCode::SUCCESS };
    eprintln!("error: {failure}");
    ExitCode::from(if matches!(failure, Failure::Input(_)) { 2 } else { 1 })
}
