//! Tests that run the binary. They are one crate, with a module for each topic, because each crate costs a link.

mod configuration;
mod diagnostics;
mod events;
mod groups;
mod groups_page;
mod harness;
mod http;
mod lending;
mod manual;
mod metrics_page;
mod multiplexing;
mod planning;
mod prometheus;
mod report;
mod service;
mod stat;
