//! Reads the period window by window.
//!
//! Fetching every sample would take gigabytes. So the server counts each target's scrapes and resets in a window.
//! Where the count is full and nothing was reset, each counter's first and last value say everything. Any other target
//! has that window's samples fetched, as have its replicas, and a target that gained far more than it usually does.

use std::collections::{BTreeMap, BTreeSet};

use super::client::{Client, Series};
use super::period::{HOUR, MINUTE, Millis, Span};
use super::selector::with_labels;
use super::series::{Family, Key, Labels, OWN_LABELS, Point, Stretch, Target};
use super::{Error, Request};

/// A window's length until the server refuses one.
const LONGEST_WINDOW: Millis = 6 * HOUR;

const SHORTEST_WINDOW: Millis = 5 * MINUTE;

/// The time before the period in which a node's last sample is looked for first.
const BASELINE: Millis = 15 * MINUTE;

/// The scrape interval is the median of so many spacings.
const SPACINGS: usize = 15;

/// A window with so many times a target's mean power may hide a jump.
const SURGE: f64 = 3.0;

/// The gauges that say when a family's counters were last zero.
const START_TIMES: [(Family, &str); 2] = [
    (Family::Tenant, "corescope_tenant_start_time_seconds"),
    (Family::Workload, "corescope_workload_start_time_seconds"),
];

/// How many scrapes each target had.
type Counts = BTreeMap<Labels, f64>;

/// Every sample of each of a target's counters.
type Samples = Vec<(Key, Vec<Point>)>;

struct Survey<'a> {
    client: &'a Client,
    request: &'a Request,
    families: &'a [Family],
    window: Millis,
    targets: BTreeMap<Labels, Scraped>,
}

#[derive(Default)]
struct Scraped {
    target: Target,
    /// The latest distances between its scrapes.
    spacings: Vec<Millis>,
    /// Its last scrape, if that was fetched.
    previous: Option<Millis>,
}

/// What one window holds. It is kept apart until it is whole, so that a window can be tried again in halves.
#[derive(Default)]
struct Findings {
    /// Each counter's first or last value, at the window's ends.
    ends: Vec<(Labels, Key, Point)>,
    regular: BTreeSet<Labels>,
    sampled: Vec<(Labels, Samples)>,
}

pub(super) fn run(
    client: &Client,
    request: &Request,
    families: &[Family],
    progress: &mut dyn FnMut(f64),
) -> Result<Vec<Target>, Error> {
    let period = request.period.span;
    let mut survey = Survey { client, request, families, window: LONGEST_WINDOW, targets: BTreeMap::new() };
    let baseline = Span { start: period.start - BASELINE.min(request.lookback), end: period.start };
    survey.in_windows(baseline, &mut Survey::read)?;
    survey.in_windows(period, &mut |survey, window| {
        survey.read(window)?;
        progress((window.end - period.start) as f64 / period.length() as f64);
        Ok(())
    })?;
    let has_newcomers = survey.targets.values().any(|scraped| scraped.target.first() > period.start);
    if has_newcomers {
        survey.look_back(Span { start: period.start - request.lookback, end: baseline.start })?;
    }
    let mut targets: Vec<_> = survey.targets.into_values().map(|scraped| scraped.target).collect();
    targets.retain(|target| !target.stretches.is_empty());
    if has_newcomers {
        targets.iter_mut().try_for_each(|target| read_start_times(client, families, target))?;
    }
    Ok(targets)
}

impl Survey<'_> {
    /// Covers `span` with windows, and halves them for good whenever the server finds one too large.
    fn in_windows(
        &mut self,
        span: Span,
        read: &mut dyn FnMut(&mut Self, Span) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut start = span.start;
        while start < span.end {
            let window = Span { start, end: span.end.min(start + self.window) };
            match read(self, window) {
                Err(Error::TooLarge(_)) if window.length() > SHORTEST_WINDOW => self.window = window.length() / 2,
                Err(Error::TooLarge(why)) => {
                    return Err(Error::Failed(format!("{why}; narrow --selector, or raise the server's limit")));
                }
                outcome => start = outcome.map(|()| window.end)?,
            }
        }
        Ok(())
    }

    fn over(&self, function: &str, family: Family, window: Span) -> String {
        format!("{function}({}[{}ms])", self.request.selector.query(family.metric()), window.length())
    }

    /// The greatest value of `function` among each target's series.
    fn per_target(&self, function: &str, family: Family, window: Span) -> Result<Counts, Error> {
        let expression = format!("max without({}) ({})", OWN_LABELS.join(","), self.over(function, family, window));
        let value = |Series { labels, points }| Some((labels, points.first()?.value));
        Ok(self.client.query(&expression, window.end)?.into_iter().filter_map(value).collect())
    }

    fn read(&mut self, window: Span) -> Result<(), Error> {
        let counts = self.per_target("count_over_time", Family::Tenant, window)?;
        let mut findings = Findings::default();
        let is_full = |labels: &Labels, count| self.targets.get(labels).is_some_and(|t| t.is_full(window, count));
        findings.regular = counts.iter().filter(|&(labels, &n)| is_full(labels, n)).map(|(l, _)| l.clone()).collect();
        if !findings.regular.is_empty() {
            for &family in self.families {
                let resets = self.per_target("resets", family, window)?;
                findings.regular.retain(|labels| resets.get(labels).is_none_or(|&resets| resets == 0.0));
                for (function, time) in [("min_over_time", window.start + 1), ("last_over_time", window.end)] {
                    for mut series in self.client.query(&self.over(function, family, window), window.end)? {
                        let key = Key::take(family, &mut series.labels);
                        findings
                            .ends
                            .extend(series.points.pop().map(|point| (series.labels, key, Point { time, ..point })));
                    }
                }
            }
        }
        self.doubt_surges(&mut findings, window);
        // Real times and a window's ends cannot be put in one order, so a node's replicas are all read alike.
        let naming = &self.request.naming;
        let irregular = counts.keys().filter(|labels| !findings.regular.contains(*labels));
        let irregular: BTreeSet<_> = irregular.filter_map(|labels| naming.place(labels)).collect();
        findings.regular.retain(|labels| naming.place(labels).is_none_or(|place| !irregular.contains(&place)));
        for labels in counts.into_keys().filter(|labels| !findings.regular.contains(labels)) {
            let samples = self.samples(&labels, window)?;
            findings.sampled.push((labels, samples));
        }
        self.keep(findings, window);
        Ok(())
    }

    fn doubt_surges(&self, findings: &mut Findings, window: Span) {
        let mut gains: BTreeMap<&Labels, f64> = BTreeMap::new();
        for (labels, _, point) in findings.ends.iter().filter(|(_, key, _)| key.family == Family::Tenant) {
            *gains.entry(labels).or_default() += if point.time == window.end { point.value } else { -point.value };
        }
        findings.regular.retain(|labels| {
            let usual = self.targets.get(labels).map_or(0.0, |known| known.target.power()) * window.length() as f64;
            gains.get(labels).is_none_or(|&gain| gain <= SURGE * usual)
        });
    }

    fn samples(&self, target: &Labels, window: Span) -> Result<Samples, Error> {
        let mut counters = Vec::new();
        for &family in self.families {
            let expression = format!("{}[{}ms]", with_labels(family.metric(), target), window.length());
            for Series { mut labels, mut points } in self.client.query(&expression, window.end)? {
                let key = Key::take(family, &mut labels);
                // Before version 3, Prometheus includes a sample at the very start.
                points.retain(|point| window.contains(point.time));
                if labels == *target && !points.is_empty() {
                    counters.push((key, points));
                }
            }
        }
        Ok(counters)
    }

    fn keep(&mut self, findings: Findings, window: Span) {
        for (labels, key, point) in findings.ends {
            if let Some(scraped) = self.targets.get_mut(&labels).filter(|_| findings.regular.contains(&labels)) {
                scraped.target.counters.entry(key).or_default().push(point);
            }
        }
        for labels in findings.regular {
            self.targets.entry(labels).or_default().add_regular(window);
        }
        for (labels, counters) in findings.sampled {
            let scraped = self.targets.entry(labels.clone()).or_default();
            scraped.target.labels = labels;
            scraped.add_samples(counters);
        }
    }

    /// Finds the last samples of the targets that had none just before the period: a newcomer may continue them.
    fn look_back(&mut self, span: Span) -> Result<(), Error> {
        let mut last_windows = BTreeMap::new();
        self.in_windows(span, &mut |survey, window| {
            let counts = survey.per_target("count_over_time", Family::Tenant, window)?;
            counts.into_keys().for_each(|labels| last_windows.entry(labels).or_insert_with(Vec::new).push(window));
            Ok(())
        })?;
        for (labels, mut windows) in last_windows {
            if self.targets.get(&labels).is_some_and(|known| known.target.first() <= self.request.period.span.start) {
                continue;
            }
            let mut earlier = Scraped::default();
            // A window may have been counted for a sample at its very start, which belongs to the one before.
            while let Some(window) = windows.pop().filter(|_| earlier.target.stretches.is_empty()) {
                self.in_windows(window, &mut |survey, part| {
                    survey.samples(&labels, part).map(|s| earlier.add_samples(s))
                })?;
            }
            let target = &mut self.targets.entry(labels.clone()).or_default().target;
            target.labels = labels;
            target.stretches.splice(..0, earlier.target.stretches);
            for (key, points) in earlier.target.counters {
                target.counters.entry(key).or_default().splice(..0, points);
            }
        }
        Ok(())
    }
}

impl Scraped {
    /// The lower median, since a gap only ever makes a spacing longer.
    fn interval(&self) -> Option<Millis> {
        let mut sorted = self.spacings.clone();
        sorted.sort_unstable();
        sorted.get(sorted.len().checked_sub(1)? / 2).copied()
    }

    /// Whether `count` scrapes are what its interval gives in `window`.
    fn is_full(&self, window: Span, count: f64) -> bool {
        let expected = self.interval().map(|interval| window.length() as f64 / interval as f64);
        count >= 2.0 && expected.is_some_and(|expected| expected - 1.5 < count && count < expected + 2.5)
    }

    fn add_regular(&mut self, window: Span) {
        self.add_stretch(window.start + 1, window.end, self.interval().unwrap_or(MINUTE));
        self.target.summarised.push(window);
        self.previous = None;
    }

    fn add_samples(&mut self, counters: Samples) {
        let tenants = counters.iter().filter(|(key, _)| key.family == Family::Tenant);
        let times: BTreeSet<_> = tenants.flat_map(|(_, points)| points).map(|point| point.time).collect();
        let times = Vec::from_iter(times);
        // In batches, so that a change of the scrape interval is followed and not taken for a run of gaps.
        for batch in times.chunks(SPACINGS) {
            for &time in batch {
                self.spacings.extend(self.previous.replace(time).map(|previous| time - previous));
            }
            self.spacings.drain(..self.spacings.len().saturating_sub(SPACINGS));
            let interval = self.interval().unwrap_or(MINUTE);
            batch.iter().for_each(|&time| self.add_stretch(time, time, interval));
        }
        for (key, points) in counters {
            self.target.counters.entry(key).or_default().extend(points);
        }
    }

    /// One missed scrape is no gap.
    fn add_stretch(&mut self, first: Millis, last: Millis, interval: Millis) {
        match self.target.stretches.last_mut() {
            Some(stretch) if 2 * (first - stretch.last) <= 5 * interval => {
                (stretch.last, stretch.interval) = (last, interval)
            }
            _ => self.target.stretches.push(Stretch { first, last, interval }),
        }
    }
}

fn read_start_times(client: &Client, families: &[Family], target: &mut Target) -> Result<(), Error> {
    for (family, metric) in START_TIMES.into_iter().filter(|(family, _)| families.contains(family)) {
        for Series { mut labels, points } in client.query(&with_labels(metric, &target.labels), target.first())? {
            let owner = Key::take(family, &mut labels).owner;
            target.started.extend(points.first().map(|point| (owner, (point.value * 1e3) as Millis)));
        }
    }
    Ok(())
}
