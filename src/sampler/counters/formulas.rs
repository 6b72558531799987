//! The groups' gauges, evaluated at each level from inputs that its parts have summed.

use std::collections::BTreeSet;

use super::program::{absentees_column, input_column};
use crate::fold::{Column, Table};
use crate::formula::Formula;
use crate::groups::{Group, Input};
use crate::metrics::Folded;
use crate::sampler::meters::{Measure, Meters};

struct Gauge {
    column: Column,
    formula: Formula<Input>,
    /// The columns of those inputs that differ from place to place, in the formula's order, and then `absentees`.
    summed: Vec<Column>,
    /// Those of them that meters fill.
    metered: Vec<(Column, Measure)>,
    absentees: Option<Column>,
}

impl Gauge {
    /// Counts each sampled thread as absent. Those that feed the formula have already taken themselves off.
    fn expect_threads(&self, meters: &Meters, table: &mut Table) {
        if let Some(column) = self.absentees {
            let threads = meters.all.iter().filter(|meter| meter.measure == Measure::Tsc);
            threads.for_each(|thread| table.sum(column, &thread.site.places, 1.0));
        }
    }
}

#[derive(Default)]
pub struct Formulas {
    gauges: Vec<Gauge>,
    summed: Vec<f64>,
    inputs: Vec<f64>,
}

impl Formulas {
    pub fn new<'a>(groups: impl Iterator<Item = &'a Group>, table: &mut Table) -> Self {
        let mut seen = BTreeSet::new();
        let metrics = groups.flat_map(|group| group.metrics.iter().map(move |metric| (group, metric)));
        let gauges = metrics.filter(|(_, metric)| seen.insert(&metric.name)).map(|(group, metric)| {
            let folded = Folded::formula(&metric.name, &metric.help);
            let (mut summed, mut metered) = (Vec::new(), Vec::new());
            for (position, input) in metric.formula.inputs().iter().enumerate() {
                let measure = match *input {
                    Input::Seconds | Input::BaseHertz => continue,
                    Input::Quantity(_) => None,
                    Input::ReferenceCycles => Some(Measure::Mperf),
                    Input::Joules(domain) => Some(Measure::Energy(domain)),
                };
                let column = input_column(table, &folded, position);
                summed.push(column);
                metered.extend(measure.map(|measure| (column, measure)));
            }
            let absentees = absentees_column(table, group, metric);
            summed.extend(absentees);
            Gauge { column: table.column(&folded, &[]), formula: metric.formula.clone(), summed, metered, absentees }
        });
        Self { gauges: gauges.collect(), ..Self::default() }
    }

    /// The tallies must have been folded first.
    pub fn evaluate(&mut self, meters: &Meters, window_seconds: f64, table: &mut Table) {
        for gauge in &self.gauges {
            for (column, measure) in &gauge.metered {
                for meter in meters.all.iter().filter(|meter| meter.measure == *measure) {
                    if let Some(rate) = meter.rate() {
                        table.sum(*column, &meter.site.places, rate * window_seconds);
                    }
                }
            }
            gauge.expect_threads(meters, table);
            table.derive(gauge.column, &gauge.summed, &mut self.summed, |summed| {
                let mut summed = summed.iter().copied();
                self.inputs.clear();
                for input in gauge.formula.inputs() {
                    self.inputs.push(match input {
                        Input::Seconds => window_seconds,
                        Input::BaseHertz => meters.base_hertz()?,
                        _ => summed.next()?,
                    });
                }
                gauge.formula.evaluate(&self.inputs).filter(|_| summed.next().is_none_or(|absentees| absentees <= 0.0))
            });
        }
    }

    /// Makes present every series that could be, given the inputs that are.
    pub fn rehearse(&mut self, meters: &Meters, table: &mut Table) {
        for gauge in &self.gauges {
            for (column, measure) in &gauge.metered {
                let feeding = meters.all.iter().filter(|meter| meter.measure == *measure);
                feeding.for_each(|meter| table.sum(*column, &meter.site.places, 0.0));
            }
            gauge.expect_threads(meters, table);
            table.derive(gauge.column, &gauge.summed, &mut self.summed, |_| Some(0.0));
        }
    }
}
