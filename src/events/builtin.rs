//! The event tables that are compiled in.

use super::Entry;
use crate::platform::{CoreClass, Platform};

/// The events of `class`, and those of the platform's other units.
pub fn entries(_platform: &Platform, _class: &CoreClass) -> Vec<Entry> {
    Vec::new()
}
