//! The counters that a report reads, by the target that exported them.

use std::collections::BTreeMap;

use super::period::{MINUTE, Millis, Span};

/// More than the processors and memory of any one node draw.
const CEILING_WATTS: f64 = 20_000.0;

pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Family {
    Tenant,
    Workload,
    TenantShare,
    WorkloadShare,
    Unmeasured,
}

impl Family {
    pub fn metric(self) -> &'static str {
        match self {
            Self::Tenant => "corescope_tenant_energy_joules_total",
            Self::Workload => "corescope_workload_energy_joules_total",
            Self::TenantShare => "corescope_tenant_idle_share_joules_total",
            Self::WorkloadShare => "corescope_workload_idle_share_joules_total",
            Self::Unmeasured => "corescope_socket_unmeasured_seconds_total",
        }
    }
}

/// The labels that the agent sets on these families. All others describe the target.
pub const OWN_LABELS: [&str; 6] = ["kind", "tenant", "name", "id", "domain", "socket"];

/// One counter of a node, whichever target it came through. A label that it lacks is empty.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub family: Family,
    pub owner: Owner,
    /// Its `domain`, or its `socket`.
    pub part: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Owner {
    pub kind: String,
    pub tenant: String,
    pub name: String,
    pub id: String,
}

impl Key {
    /// Takes the agent's own labels out, which leaves the target's.
    pub fn take(family: Family, labels: &mut Labels) -> Self {
        labels.remove("__name__");
        let [kind, tenant, name, id, domain, socket] = OWN_LABELS.map(|label| labels.remove(label).unwrap_or_default());
        match family {
            Family::Unmeasured => Self { family, owner: Owner::default(), part: socket },
            Family::Tenant | Family::TenantShare => {
                Self { family, owner: Owner { kind, tenant, ..Owner::default() }, part: domain }
            }
            Family::Workload | Family::WorkloadShare => {
                Self { family, owner: Owner { kind, tenant, name, id }, part: domain }
            }
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub time: Millis,
    pub value: f64,
}

/// A stretch in which a target was scraped without a gap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stretch {
    pub first: Millis,
    pub last: Millis,
    /// The scrape interval at its end.
    pub interval: Millis,
}

/// One agent as one Prometheus scraped it under one set of labels.
#[derive(Clone, Debug, Default)]
pub struct Target {
    pub labels: Labels,
    /// In order of time. Where nothing happened, only a window's first and last values are there.
    pub counters: BTreeMap<Key, Vec<Point>>,
    /// In order of time.
    pub stretches: Vec<Stretch>,
    /// The windows of which only the first and last values are there, stamped with the window's ends.
    pub summarised: Vec<Span>,
    /// When the totals of each tenant and workload of its first scrape were last zero.
    pub started: BTreeMap<Owner, Millis>,
}

impl Target {
    pub fn first(&self) -> Millis {
        self.stretches.first().map_or(Millis::MAX, |stretch| stretch.first)
    }

    pub fn last(&self) -> Millis {
        self.stretches.last().map_or(Millis::MIN, |stretch| stretch.last)
    }

    pub fn interval(&self) -> Millis {
        self.stretches.last().map_or(MINUTE, |stretch| stretch.interval)
    }

    /// The tenants' counters, which together hold all of the node's energy.
    pub fn energy(&self) -> impl Iterator<Item = (&Key, &[Point])> {
        let tenants = self.counters.iter().take_while(|(key, _)| key.family == Family::Tenant);
        tenants.map(|(key, points)| (key, points.as_slice()))
    }

    /// The mean power in joules per millisecond, or zero if there was only one scrape.
    pub fn power(&self) -> f64 {
        let steps = self.energy().flat_map(|(_, points)| points.windows(2));
        let gains = steps.map(|pair| (pair[1].value - pair[0].value, pair[1].time - pair[0].time));
        let possible = gains.filter(|&(gain, elapsed)| (0.0..=greatest_gain(elapsed, self.interval())).contains(&gain));
        let joules: f64 = possible.map(|(gain, _)| gain).sum();
        joules / self.last().saturating_sub(self.first()).max(1) as f64
    }

    /// The most energy that a counter may hold and still be taken to have just started from zero.
    pub fn newborn_joules(&self) -> f64 {
        self.power() * (2 * self.interval()).max(5 * MINUTE) as f64
    }
}

/// The most joules that a counter can gain between two points, whose times may each be off by a scrape or by a clock.
pub fn greatest_gain(elapsed: Millis, interval: Millis) -> f64 {
    CEILING_WATTS * (elapsed + 2 * interval + MINUTE) as f64 / 1e3
}

/// The last of `points` at or before `time`.
pub fn at(points: &[Point], time: Millis) -> Option<Point> {
    points[..points.partition_point(|point| point.time <= time)].last().copied()
}
