//! All the named events of one class of core.

use std::collections::BTreeMap;

use super::{Entry, builtin};
use crate::platform::{CoreClass, Platform};

/// Names match in any letter case. An entry replaces an earlier one of its name.
#[derive(Clone, Debug, Default)]
pub struct Catalogue {
    entries: BTreeMap<String, Entry>,
}

impl Catalogue {
    /// The events that are compiled in.
    pub fn builtin(platform: &Platform, class: &CoreClass) -> Self {
        let mut catalogue = Self::default();
        catalogue.extend(builtin::entries(platform, class));
        catalogue
    }

    pub fn get(&self, name: &str) -> Option<&Entry> {
        self.entries.get(&name.to_ascii_uppercase())
    }

    /// In the order of their names.
    pub fn entries(&self) -> impl Iterator<Item = &Entry> {
        self.entries.values()
    }
}

impl Extend<Entry> for Catalogue {
    fn extend<T: IntoIterator<Item = Entry>>(&mut self, entries: T) {
        self.entries.extend(entries.into_iter().map(|entry| (entry.name.to_ascii_uppercase(), entry)));
    }
}
