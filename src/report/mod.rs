//! The cluster's bill, from the counters that a Prometheus server has stored. `docs/report.md` gives the rules.
//!
//! `survey` fetches, through `client`. The rest is pure: `nodes` tells which targets are one machine, `counter` finds
//! each counter's increase, `coverage` the gaps, `bill` the rows, and `render` prints them.

mod bill;
mod client;
mod cost_centres;
mod counter;
mod coverage;
mod nodes;
mod period;
mod render;
mod selector;
mod series;
mod survey;

pub use bill::{By, Idle, Rates};
pub use client::{Client, Connection};
pub use cost_centres::CostCentres;
pub use coverage::Coverage;
pub use nodes::Naming;
pub use period::{Millis, Period};
pub use render::{Format, summary, write};
pub use selector::Selector;

use self::series::Family;

/// Why there is no bill.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The server may well answer a query over a shorter time.
    #[error("{0}")]
    TooLarge(String),
    #[error("{0}")]
    Failed(String),
}

pub struct Request {
    pub period: Period,
    /// How far before the period to look for a node's last sample.
    pub lookback: Millis,
    pub selector: Selector,
    pub naming: Naming,
    /// Nodes join and leave, so that the time before a node's first sample and after its last is no gap.
    pub elastic: bool,
    pub by: By,
    pub idle: Idle,
    pub cost_centres: Option<CostCentres>,
    pub rates: Rates,
}

pub struct Report {
    pub bill: bill::Bill,
    pub coverage: Coverage,
}

/// `progress` is told the share of the period that has been read.
pub fn make(client: &Client, request: &Request, progress: &mut dyn FnMut(f64)) -> Result<Report, Error> {
    let mut families = vec![Family::Tenant, Family::Unmeasured];
    let by_workload = request.by == By::Workload;
    families.extend(by_workload.then_some(Family::Workload));
    if request.idle == Idle::Reservation {
        families.push(Family::TenantShare);
        families.extend(by_workload.then_some(Family::WorkloadShare));
    }
    let targets = survey::run(client, request, &families, progress)?;
    let nodes = nodes::identify(targets, &request.naming, request.period.span)?;
    if nodes.is_empty() {
        return Err(Error::Failed(format!(
            "{} has no samples of {} from {}: check the period and --selector, the server's retention, and that the \
             agents have accounting enabled",
            client.name(),
            request.selector.query(Family::Tenant.metric()),
            request.period
        )));
    }
    let (increases, jumps): (Vec<_>, Vec<_>) =
        nodes.iter().map(|node| counter::increases(node, request.period.span, request.lookback)).unzip();
    let coverage = Coverage::of(&nodes, &increases, jumps, request.period.span, request.elastic);
    Ok(Report { bill: bill::make(&nodes, &increases, request).map_err(Error::Failed)?, coverage })
}
