//! Which targets are the same machine: replicas scrape one at once, and its labels change over time.

use std::collections::BTreeMap;

use super::Error;
use super::period::{HOUR, MINUTE, Millis, Span};
use super::series::{Labels, Point, Target, at};

/// The labels that name a node if the user names none, the best first.
const NODE_LABELS: [&str; 4] = ["node", "kubernetes_node", "nodename", "instance"];

/// How far the clocks of two Prometheus servers may differ.
pub const SKEW: Millis = MINUTE;

/// The longest silence, and the longest overlap, between a node's old `instance` and its new one.
const HANDOVER: Span = Span { start: -10 * MINUTE, end: HOUR };

/// The labels that name a target's node and cluster.
pub struct Naming {
    pub node_label: Option<String>,
    pub cluster_label: String,
}

pub struct Node {
    pub cluster: String,
    pub name: String,
    /// Never empty, and in the order of their first scrapes.
    pub targets: Vec<Target>,
    /// Its name is only an address, which may change.
    by_instance: bool,
}

/// The nodes that have samples in `period`, in the order of their names.
pub fn identify(mut targets: Vec<Target>, naming: &Naming, period: Span) -> Result<Vec<Node>, Error> {
    targets.sort_by_key(Target::first);
    let mut named: BTreeMap<(String, String), Vec<Node>> = BTreeMap::new();
    for target in targets {
        let cluster = target.labels.get(&naming.cluster_label).cloned().unwrap_or_default();
        let (label, name) = naming.node(&target.labels)?;
        let (by_instance, name) = (label == "instance", name.to_owned());
        let namesakes = named.entry((cluster.clone(), name.clone())).or_default();
        // Two clusters without a label may use one address. Their counters tell them apart.
        match namesakes.iter_mut().find(|node| !node.targets.iter().any(|other| disagree(other, &target))) {
            Some(node) => node.targets.push(target),
            None => {
                let name = if namesakes.is_empty() { name } else { format!("{name} ({})", namesakes.len() + 1) };
                namesakes.push(Node { cluster, name, targets: vec![target], by_instance });
            }
        }
    }
    let mut nodes = join_successors(named.into_values().flatten().collect());
    nodes.retain(|node| node.latest().last() > period.start);
    nodes.sort_by(|a, b| (&a.cluster, &a.name).cmp(&(&b.cluster, &b.name)));
    Ok(nodes)
}

impl Naming {
    /// The cluster and the node that a target names.
    pub(super) fn place(&self, labels: &Labels) -> Option<(Option<String>, String)> {
        Some((labels.get(&self.cluster_label).cloned(), self.node(labels).ok()?.1.to_owned()))
    }

    fn node<'a>(&self, labels: &'a Labels) -> Result<(&'a str, &'a str), Error> {
        let wanted = self.node_label.as_deref().map_or(NODE_LABELS.to_vec(), |label| vec![label]);
        match wanted.iter().find_map(|label| labels.get_key_value(*label)) {
            Some((label, value)) => Ok((label, value)),
            None => Err(Error::Failed(format!(
                "the target {labels:?} has no label {}: name the one that tells nodes apart with --node-label",
                wanted.join(" or ")
            ))),
        }
    }
}

impl Node {
    pub fn earliest(&self) -> &Target {
        &self.targets[0]
    }

    fn latest(&self) -> &Target {
        self.targets.iter().max_by_key(|target| target.last()).unwrap_or(self.earliest())
    }
}

/// Whether most of the values that `b` showed while `a` was scraped lie off `a`'s curve.
fn disagree(a: &Target, b: &Target) -> bool {
    if a.last() < b.first() {
        return false;
    }
    let slack = SKEW + a.interval().max(b.interval());
    let (mut on, mut off) = (0, 0);
    for (theirs, ours) in b.energy().filter_map(|(key, points)| Some((points, a.counters.get(key)?))) {
        for point in theirs {
            let before = at(ours, point.time - slack);
            let after = ours.get(ours.partition_point(|other| other.time < point.time + slack));
            // Values that stand still, as those of ended tenants do, and values around a reset prove nothing.
            match before.zip(after).filter(|(before, after)| before.value < after.value) {
                Some((before, after)) if (before.value..=after.value).contains(&point.value) => on += 1,
                Some(_) => off += 1,
                None => {}
            }
        }
    }
    off > on
}

/// Joins each node that is known only by its address to the one whose counters it continues.
fn join_successors(mut nodes: Vec<Node>) -> Vec<Node> {
    nodes.sort_by_key(|node| node.earliest().first());
    let mut joined: Vec<Node> = Vec::new();
    for mut node in nodes {
        let may_precede = |old: &&mut Node| old.cluster == node.cluster && (old.by_instance || node.by_instance);
        let candidates = joined.iter_mut().filter(may_precede);
        let scored = candidates.filter_map(|old| Some((surprise(old.latest(), node.earliest())?, old)));
        match scored.min_by(|a, b| a.0.total_cmp(&b.0)) {
            Some((_, old)) => {
                old.targets.extend(node.targets);
                old.targets.sort_by_key(Target::first);
                (old.name, old.by_instance) = (node.name, node.by_instance);
            }
            None => {
                forget_billed_starts(&mut node.targets[0], &joined);
                joined.push(node);
            }
        }
    }
    joined
}

/// Totals that were scraped under another name until `new` came must not count from zero again.
fn forget_billed_starts(new: &mut Target, earlier: &[Node]) {
    let (arrival, targets) = (new.first(), earlier.iter().flat_map(|node| &node.targets));
    for old in targets.filter(|old| old.first() < arrival && arrival - old.last() > HANDOVER.start) {
        new.started.retain(|owner, started| old.started.get(owner) != Some(&*started));
    }
}

/// By how many joules `new` starts off from where `old` was heading, or `None` if it cannot be its continuation.
fn surprise(old: &Target, new: &Target) -> Option<f64> {
    let (arrival, interval) = (new.first(), old.interval().max(new.interval()));
    let replaces = arrival - old.first() > interval && new.last() - old.last() >= interval;
    // Totals that were zero in the same millisecond are the same totals, however long the silence.
    let same_totals = new.started.iter().any(|(owner, started)| old.started.get(owner) == Some(started));
    if !replaces || !(same_totals || HANDOVER.contains(arrival - old.last())) {
        return None;
    }
    let (mut joules, mut since) = (0.0, None);
    for (key, points) in new.energy().filter(|(_, points)| points[0].time == arrival) {
        let before = old.counters.get(key).and_then(|points| at(points, arrival));
        let rise = points[0].value - before.map_or(0.0, |before| before.value);
        if rise < 0.0 {
            return None;
        }
        joules += rise;
        since = since.max(before.map(|Point { time, .. }| time));
    }
    let (elapsed, power) = (arrival - since?, old.power().max(new.power()));
    (joules <= 3.0 * power * (elapsed + interval) as f64).then(|| (joules - power * elapsed as f64).abs())
}
