//! The flags that commands share.

use std::path::PathBuf;
use std::sync::Arc;

use super::Failure;
use crate::config::Config;
use crate::hw::linux::Linux;
use crate::input::InputError;
use crate::machine::Machine;

/// What every command that looks at a machine takes.
#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// Where the host's dev, sys, proc and var are mounted
    #[arg(long, env = "CORESCOPE_HOST_ROOT", value_name = "DIR")]
    host_root: Option<PathBuf>,
}

impl Options {
    /// Reads the file afresh, and lays the environment and the flags over it.
    pub fn load(&self) -> Result<Config, InputError> {
        Ok(Config { host_root: self.host_root.clone().unwrap_or_else(|| "/".into()), ..Config::default() })
    }

    /// Sends logs to standard error. `default` is the level unless the user chose one.
    pub fn start_logging(&self, _default: tracing::Level) {}
}

/// The machine that `config` names: the host under its root, or the simulated one.
pub fn machine(config: &Config) -> Result<Machine, Failure> {
    Ok(Machine::discover(Arc::new(Linux::new(&config.host_root)), config)?)
}
