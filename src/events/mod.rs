//! Hardware events: their encodings, their constraints, and the tables that name them.

pub mod builtin;
mod catalogue;
mod constraints;
mod entry;
mod event;
pub mod field;

pub use catalogue::Catalogue;
pub use entry::{Encoding, Entry, PEBS_ONLY};
pub use event::{Event, Extra, Unit};
