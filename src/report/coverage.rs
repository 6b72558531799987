//! For how much of the period each node was measured.

use super::counter::{Increases, Jumps};
use super::nodes::Node;
use super::period::{Millis, Span};
use super::series::{Family, Stretch};

pub struct Coverage {
    /// The covered share of all the nodes' time.
    pub ratio: f64,
    pub nodes: Vec<NodeCoverage>,
}

pub struct NodeCoverage {
    pub cluster: String,
    pub name: String,
    /// The time for which it should have been measured.
    pub expected: Millis,
    pub gaps: Vec<Span>,
    /// The time for which the agent itself says that it lost a socket's energy.
    pub unmeasured: Millis,
    pub jumps: Jumps,
}

impl Coverage {
    pub(super) fn of(nodes: &[Node], increases: &[Increases], jumps: Vec<Jumps>, period: Span, elastic: bool) -> Self {
        let cover = |((node, increases), jumps)| NodeCoverage::of(node, increases, jumps, period, elastic);
        let nodes: Vec<_> = nodes.iter().zip(increases).zip(jumps).map(cover).collect();
        let sum = |part: fn(&NodeCoverage) -> Millis| nodes.iter().map(part).sum::<Millis>() as f64;
        Self { ratio: 1.0 - sum(NodeCoverage::missing) / sum(|node| node.expected).max(1.0), nodes }
    }
}

impl NodeCoverage {
    fn of(node: &Node, increases: &Increases, jumps: Jumps, period: Span, elastic: bool) -> Self {
        let mut stretches: Vec<Stretch> = node.targets.iter().flat_map(|target| &target.stretches).copied().collect();
        stretches.sort_by_key(|stretch| stretch.first);
        let mut life = period;
        if elastic {
            life.start = life.start.max(node.earliest().first());
            life.end = life.end.min(stretches.iter().map(|stretch| stretch.last).max().unwrap_or(life.end));
        }
        let (mut gaps, mut covered, mut interval) = (Vec::new(), life.start, 0);
        let end = Stretch { first: life.end, last: life.end, interval: 0 };
        for stretch in stretches.iter().chain([&end]) {
            let gap = Span { start: covered, end: stretch.first };
            if 2 * gap.length() > 5 * interval.max(stretch.interval) {
                gaps.push(gap);
            }
            (covered, interval) = (covered.max(stretch.last), stretch.interval);
        }
        let unmeasured = increases.iter().filter(|(key, _)| key.family == Family::Unmeasured);
        let unmeasured = unmeasured.map(|(_, seconds)| (seconds * 1e3) as Millis).max().unwrap_or(0);
        Self {
            cluster: node.cluster.clone(),
            name: node.name.clone(),
            expected: life.length(),
            gaps,
            unmeasured,
            jumps,
        }
    }

    pub fn without_samples(&self) -> Millis {
        self.gaps.iter().map(|gap| gap.length()).sum()
    }

    /// An agent that was down has both a gap and unmeasured time, so the two are not added.
    pub fn missing(&self) -> Millis {
        self.without_samples().max(self.unmeasured).min(self.expected)
    }
}
