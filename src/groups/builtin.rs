//! The groups that are compiled in.

use super::Group;
use crate::platform::{CoreClass, Platform};

pub fn names() -> impl Iterator<Item = &'static str> {
    std::iter::empty()
}

/// `None` if no CPU has a group called `name`, in any letter case. An error says why this one lacks it.
pub fn resolve(_name: &str, _platform: &Platform, _class: &CoreClass) -> Option<Result<Group, String>> {
    None
}
