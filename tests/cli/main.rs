//! Tests that run the binary. They are one crate, with a module for each topic, because each crate costs a link.

mod harness;

mod configuration;

mod diagnostics;

mod http;

mod manual;

mod multiplexing;

mod groups;
mod groups_page;
mod service;

mod prometheus;

mod report;

mod events;
mod lending;
mod metrics_page;
mod planning;
mod stat;
