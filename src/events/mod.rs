//! Hardware events: their encodings, their constraints, and the tables that name them.

mod event;

pub use event::{Event, Extra, Unit};
