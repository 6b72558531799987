//! What a node's counters gained in a period.
//!
//! A gain belongs to the time of the sample that first shows it. Nothing is interpolated, so every joule falls into
//! exactly one of two adjacent periods, and a bill does not change when later samples arrive.

use std::collections::{BTreeMap, BTreeSet};

use super::nodes::{Node, SKEW};
use super::period::{Millis, Span};
use super::series::{Family, Key, Point, Target, greatest_gain};

pub type Increases = BTreeMap<Key, f64>;

/// The times of the scrapes that showed more than a node can have used. What they added is not billed.
pub type Jumps = BTreeSet<Millis>;

/// A sample, and the index of the target that it came through.
type Sighting = (Point, usize);

/// When a node was scraped, which tells what its counters' steps can mean.
struct Scrapes {
    by_target: Vec<BTreeSet<Millis>>,
    /// The windows in which a point's time is not that of its sample.
    summarised: Vec<Span>,
    interval: Millis,
}

struct Counter {
    /// In order of time. Several targets see one counter at slightly different times.
    points: Vec<Sighting>,
    from_zero: bool,
    /// If it is absent and comes back with no more than this, it has started again.
    newborn: f64,
}

/// The counters that have samples in `period`. No earlier sample of the node lies within `lookback` of the period.
pub fn increases(node: &Node, period: Span, lookback: Millis) -> (Increases, Jumps) {
    let (scrapes, counters) = (Scrapes::of(node), counters(node, period, lookback));
    let pass = |jumps: &mut Jumps| -> Increases {
        counters.iter().map(|(key, counter)| ((*key).clone(), counter.gain(&scrapes, period, jumps))).collect()
    };
    let mut jumps = Jumps::new();
    let mut increases = pass(&mut jumps);
    // Small counters jump along with the large one that gives it away.
    if !jumps.is_empty() {
        increases = pass(&mut jumps);
    }
    jumps.retain(|&time| period.contains(time));
    (increases, jumps)
}

fn counters(node: &Node, period: Span, lookback: Millis) -> Vec<(&Key, Counter)> {
    let origin = node.earliest();
    let newborn = origin.newborn_joules();
    let at_first = origin.energy().map(|(_, points)| points[0]).filter(|point| point.time == origin.first());
    let is_new_node = at_first.map(|point| point.value).sum::<f64>() <= newborn;

    let mut merged: BTreeMap<&Key, Vec<Sighting>> = BTreeMap::new();
    for (index, target) in node.targets.iter().enumerate() {
        for (key, points) in &target.counters {
            merged.entry(key).or_default().extend(points.iter().map(|&point| (point, index)));
        }
    }
    merged.retain(|_, points| points.iter().any(|(point, _)| period.contains(point.time)));
    let counters = merged.into_iter().map(|(key, mut points)| {
        points.sort_by_key(|(point, _)| point.time);
        // If it started within the lookback, any sample that an earlier bill could have used would have been found.
        let from_zero = is_new_node
            || points[0].0.time > origin.first()
            || origin.started.get(&key.owner).is_some_and(|&started| started >= period.start - lookback);
        let newborn = if key.family == Family::Unmeasured { f64::NEG_INFINITY } else { newborn };
        (key, Counter { points, from_zero, newborn })
    });
    counters.collect()
}

impl Scrapes {
    fn of(node: &Node) -> Self {
        let times = |target: &Target| target.energy().flat_map(|(_, points)| points).map(|point| point.time).collect();
        Self {
            by_target: node.targets.iter().map(times).collect(),
            summarised: node.targets.iter().flat_map(|target| &target.summarised).copied().collect(),
            interval: node.targets.iter().map(Target::interval).max().unwrap_or(0),
        }
    }

    /// Whether both times lie in one summarised window, where their order and distance mean nothing.
    fn are_blurred(&self, a: Millis, b: Millis) -> bool {
        self.summarised.iter().any(|window| window.contains(a) && window.contains(b))
    }

    /// Whether the node was scraped well between the two times.
    fn any_between(&self, last: Millis, next: Millis) -> bool {
        let (after, before) = (last + SKEW + self.interval, next - SKEW - self.interval);
        after < before && self.by_target.iter().any(|times| times.range(after..before).next().is_some())
    }

    /// The most that a counter last seen at `last` can have gained when `target` shows it at `time`.
    fn greatest_step(&self, last: Option<Millis>, time: Millis, target: usize) -> f64 {
        let previous = |times: &BTreeSet<Millis>| times.range(..time).next_back().copied();
        let since = last.max(previous(&self.by_target[target]));
        let since = since.or_else(|| self.by_target.iter().filter_map(previous).max());
        since.map_or(f64::INFINITY, |since| greatest_gain(time - since, self.interval))
    }
}

impl Counter {
    /// Steps at the times in `jumps` are left out, and it adds those that it finds.
    fn gain(&self, scrapes: &Scrapes, period: Span, jumps: &mut Jumps) -> f64 {
        let first = self.points[0].0;
        // The highest value since the last reset, and the time of the last sample.
        let mut level = Point { value: if self.from_zero { 0.0 } else { first.value }, ..first };
        // When it was last reset, or jumped.
        let mut reset: Option<Millis> = None;
        // Each target's last sample, and whether that came after the last reset.
        let mut own: Vec<Option<(Point, bool)>> = vec![None; scrapes.by_target.len()];
        let mut total = 0.0;
        for (index, &(point, target)) in self.points.iter().enumerate() {
            let recent = |time: Millis| point.time - time <= SKEW;
            let is_timed = || !scrapes.are_blurred(level.time, point.time);
            let fell = point.value < level.value;
            let restarted = match (own[target], reset) {
                (Some((last, true)), _) if point.value < last.value => true,
                // A server whose clock is ahead still shows the time before the reset.
                (Some((last, false)), Some(reset))
                    if recent(reset) && recent(last.time) && point.value >= last.value =>
                {
                    continue;
                }
                (Some((last, _)), _) if recent(last.time) => false,
                // It has just taken over. Slightly less than another target showed is lag, not a reset.
                _ => fell && (!recent(level.time) || point.value < level.value / 2.0) && is_timed(),
            };
            // The agent drops a tenant after its retention. One that comes back starts again, maybe above where it was.
            let restarted =
                restarted || (point.value <= self.newborn && scrapes.any_between(level.time, point.time) && is_timed());
            let step = if restarted { point.value } else { (point.value - level.value).max(0.0) };
            if step > scrapes.greatest_step((index > 0).then_some(level.time), point.time, target) {
                jumps.insert(point.time);
            }
            let jumped = jumps.contains(&point.time);
            if restarted || jumped {
                reset = Some(point.time);
                own.iter_mut().flatten().for_each(|(_, current)| *current = false);
                level.value = 0.0;
            }
            if period.contains(point.time) && !jumped {
                total += step;
            }
            level = Point { time: point.time, value: level.value.max(point.value) };
            own[target] = Some((point, true));
        }
        total
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const ALWAYS: Span = Span { start: -1, end: Millis::MAX };

    fn gain_of(samples: &[(Millis, f64, usize)], period: Span) -> f64 {
        let points: Vec<_> =
            samples.iter().map(|&(s, value, target)| (Point { time: s * 1000, value }, target)).collect();
        let scrapes = Scrapes { by_target: vec![BTreeSet::new(); 2], summarised: Vec::new(), interval: 15_000 };
        Counter { points, from_zero: false, newborn: 0.0 }.gain(&scrapes, period, &mut Jumps::new())
    }

    #[test]
    fn a_replica_that_lags_is_no_reset() {
        assert_eq!(gain_of(&[(0, 100.0, 0), (1, 95.0, 1), (15, 250.0, 0), (16, 245.0, 1)], ALWAYS), 150.0);
    }

    #[test]
    fn a_reset_that_two_replicas_see_counts_once() {
        let samples = [(0, 100.0, 0), (1, 110.0, 1), (15, 5.0, 0), (16, 120.0, 1), (30, 20.0, 0), (31, 15.0, 1)];
        assert_eq!(gain_of(&samples, ALWAYS), 10.0 + 20.0);
    }

    #[test]
    fn a_reset_at_a_change_of_target_is_seen() {
        assert_eq!(gain_of(&[(0, 100.0, 0), (15, 200.0, 0), (30, 7.0, 1), (45, 20.0, 1)], ALWAYS), 120.0);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(5), ..ProptestConfig::default() })]

        #[test]
        fn adjacent_periods_add_up_to_the_truth(
            steps in prop::collection::vec((1..50u32, 0..10u32), 1..60),
            cut in 0..900_000i64,
        ) {
            let (mut samples, mut value, mut truth) = (vec![(0, 1000.0, 0), (1, 1000.0, 1)], 1000.0, 0.0);
            for (index, &(step, luck)) in (1..).zip(&steps) {
                let step = f64::from(step);
                value = if luck == 0 && step < value { step } else { value + step };
                truth += step;
                samples.extend([(15 * index, value, 0), (15 * index + 1, value, 1)]);
            }
            let parts = [Span { end: cut, ..ALWAYS }, Span { start: cut, ..ALWAYS }];
            prop_assert_eq!(parts.map(|part| gain_of(&samples, part)).iter().sum::<f64>(), truth);
        }
    }
}
