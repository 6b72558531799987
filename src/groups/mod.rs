//! Groups: what to count, and the metrics that follow from it.

pub mod builtin;
mod group;

pub use group::{Group, Input, Metric, Quantity, Term};

use crate::config::Config;
use crate::input::InputError;
use crate::platform::Platform;

/// The configured groups as one machine can count them.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selection {
    /// The groups of each of the platform's classes. One that needs no core event is the same in all of them.
    pub classes: Vec<Vec<Group>>,
    /// Groups that this processor, or one of its classes, lacks: the name, and why.
    pub skipped: Vec<(String, String)>,
}

/// Loads the tables and files that `config` names, and resolves its groups for `platform`.
pub fn select(_config: &Config, _platform: &Platform) -> Result<Selection, InputError> {
    todo!()
}
