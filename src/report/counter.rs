//! What a node's counters gained in a period.
//!
//! A gain belongs to the time of the sample that first shows it. Nothing is interpolated, so every joule falls into
//! exactly one of two adjacent periods, and a bill does not change when later samples arrive.

use std::collections::{BTreeMap, BTreeSet};

use super::nodes::{Node, SKEW};
use super::period::{Millis, Span};
use super::series::{Family, Key, Point};

pub type Increases = BTreeMap<Key, f64>;

/// The counters that have samples in `period`.
pub fn increases(node: &Node, period: Span) -> Increases {
    let origin = node.earliest();
    let newborn = origin.newborn_joules();
    let at_first = origin.energy().map(|(_, points)| points[0]).filter(|point| point.time == origin.first());
    let is_new_node = at_first.map(|point| point.value).sum::<f64>() <= newborn;
    let scrapes: BTreeSet<Millis> =
        node.targets.iter().flat_map(|target| target.energy()).flat_map(|(_, p)| p).map(|point| point.time).collect();
    let slack = SKEW + node.targets.iter().map(|target| target.interval()).max().unwrap_or(0);

    let mut merged: BTreeMap<&Key, Vec<(Point, usize)>> = BTreeMap::new();
    for (index, target) in node.targets.iter().enumerate() {
        for (key, points) in &target.counters {
            merged.entry(key).or_default().extend(points.iter().map(|&point| (point, index)));
        }
    }
    merged.retain(|_, points| points.iter().any(|(point, _)| period.contains(point.time)));
    let increase = |(key, mut points): (&Key, Vec<(Point, usize)>)| {
        points.sort_by_key(|(point, _)| point.time);
        let from_zero = is_new_node
            || points[0].0.time > origin.first()
            || origin.started.get(&key.owner).is_some_and(|&started| started >= period.start);
        // The agent drops a tenant after its retention. One that comes back starts again, maybe above where it was.
        let was_dropped = |last: Millis, next: Point| {
            let (after, before) = (last + slack, next.time - slack);
            let was_missing = after < before && scrapes.range(after..before).next().is_some();
            key.family != Family::Unmeasured && next.value <= newborn && was_missing
        };
        (key.clone(), gain(&points, node.targets.len(), from_zero, period, was_dropped))
    };
    merged.into_iter().map(increase).collect()
}

/// `points` come from several targets, which saw one counter at slightly different times.
fn gain(
    points: &[(Point, usize)],
    targets: usize,
    from_zero: bool,
    period: Span,
    was_dropped: impl Fn(Millis, Point) -> bool,
) -> f64 {
    let first = points[0].0;
    // The highest value since the last reset, and the time of the last sample.
    let mut level = Point { value: if from_zero { 0.0 } else { first.value }, ..first };
    // When it was last reset, and from what.
    let mut reset: Option<Point> = None;
    // Each target's last sample, and whether that came after the last reset.
    let mut own: Vec<Option<(Point, bool)>> = vec![None; targets];
    let mut total = 0.0;
    for &(point, target) in points {
        let recent = |time: Millis| point.time - time <= SKEW;
        let fell = point.value < level.value;
        let restarted = match (own[target], reset) {
            (Some((last, true)), _) if point.value < last.value => true,
            // A server whose clock is ahead still shows the time before the reset.
            (Some((last, false)), Some(reset))
                if recent(reset.time) && recent(last.time) && point.value >= last.value =>
            {
                continue;
            }
            (Some((last, _)), _) if recent(last.time) => false,
            // It has just taken over. Slightly less than another target showed is lag, not a reset.
            _ => fell && (!recent(level.time) || point.value < level.value / 2.0),
        };
        if restarted || was_dropped(level.time, point) {
            reset = Some(Point { time: point.time, value: level.value });
            own.iter_mut().flatten().for_each(|(_, current)| *current = false);
            level.value = 0.0;
        }
        if period.contains(point.time) {
            total += (point.value - level.value).max(0.0);
        }
        level = Point { time: point.time, value: level.value.max(point.value) };
        own[target] = Some((point, true));
    }
    total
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
        gain(&points, 2, false, period, |_, _| false)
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
