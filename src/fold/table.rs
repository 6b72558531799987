//! Every hardware series, as a grid of columns by places.
//!
//! Each level accumulates the increments of its parts, so a total goes on rising when a part leaves, and a part that
//! returns resumes its own. A series is present only in ticks in which something was put in its cell.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::place::{Place, PlaceId, Places};
use crate::config::Config;
use crate::metrics::Folded;
use crate::snapshot::{LayoutBuilder, Section, Signal};
use crate::topology::{Cpu, Level};

/// A metric with values for its own labels, such as package energy.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Column(u32);

#[derive(Clone, Copy, Default)]
struct Cell {
    value: f64,
    /// What the value is divided by. Zero until something is put in the cell in this tick.
    weight: f64,
}

struct Cells {
    metric: Folded,
    labels: Vec<String>,
    /// It only holds a sum for another column to be computed from.
    hidden: bool,
    levels: [bool; Level::ALL.len()],
    cells: Vec<Cell>,
    /// Which cells have ever been present, and so are in the layout.
    listed: Vec<bool>,
}

#[derive(Default)]
pub struct Table {
    configured: BTreeMap<Signal, Vec<Level>>,
    columns: Vec<Cells>,
    places: Vec<Place>,
    rows: BTreeMap<Place, PlaceId>,
    /// The cells in the order of the layout.
    order: Vec<(Column, PlaceId)>,
    layout_is_stale: bool,
}

impl Table {
    /// Sets the levels. Totals at those that stay carry on.
    pub fn configure(&mut self, config: &Config) {
        let levels = |signal| (signal, config.levels_of(signal).iter().copied().collect());
        self.configured = Signal::HARDWARE.into_iter().map(levels).collect();
        for index in 0..self.columns.len() {
            self.columns[index].levels = self.levels_of(&self.columns[index].metric);
        }
    }

    fn levels_of(&self, metric: &Folded) -> [bool; Level::ALL.len()] {
        let configured = self.configured.get(&metric.signal).map_or(&[][..], Vec::as_slice);
        Level::ALL.map(|level| metric.reach.includes(level, configured.contains(&level)))
    }

    /// The places, among `levels`, that hold all of `cpus`.
    pub fn places(&mut self, cpus: &[Cpu], levels: &[Level]) -> Places {
        Places::new(|level| {
            let place = Place::of(cpus.first()?, level)?;
            let shared = levels.contains(&level) && cpus.iter().all(|cpu| Place::of(cpu, level) == Some(place));
            shared.then(|| {
                *self.rows.entry(place).or_insert_with(|| {
                    self.places.push(place);
                    PlaceId(self.places.len() as u32 - 1)
                })
            })
        })
    }

    pub fn column(&mut self, metric: &Folded, labels: &[&str]) -> Column {
        self.find_or_add(metric, labels, false)
    }

    /// A column at the levels of `metric` that is not exported. `name` tells it from the metric's other such columns.
    pub fn hidden_column(&mut self, metric: &Folded, name: &str) -> Column {
        self.find_or_add(metric, &[name], true)
    }

    fn find_or_add(&mut self, metric: &Folded, labels: &[&str], hidden: bool) -> Column {
        let same = |column: &Cells| column.hidden == hidden && column.labels == labels && column.metric == *metric;
        let index = self.columns.iter().position(same).unwrap_or_else(|| {
            // A reload can give a formula's name to another formula. Two families must not share it.
            for old in self.columns.iter_mut().filter(|old| old.is_replaced_by(metric)) {
                old.listed.fill(false);
            }
            let labels = labels.iter().map(|&label| label.to_owned()).collect();
            let (metric, levels) = (metric.clone(), self.levels_of(metric));
            self.columns.push(Cells { metric, labels, hidden, levels, cells: Vec::new(), listed: Vec::new() });
            self.columns.len() - 1
        });
        Column(index as u32)
    }

    /// Makes every series absent until it is given something again.
    pub fn begin_tick(&mut self) {
        for cell in self.columns.iter_mut().flat_map(|column| &mut column.cells) {
            cell.weight = 0.0;
        }
    }

    /// Raises a counter. Adding zero keeps it present.
    pub fn add(&mut self, column: Column, places: &Places, increment: f64) {
        self.update(column, places, |cell| *cell = Cell { value: cell.value + increment, weight: 1.0 });
    }

    /// Contributes to a gauge that is the sum of its parts.
    pub fn sum(&mut self, column: Column, places: &Places, part: f64) {
        self.update(column, places, |cell| *cell = Cell { value: cell.so_far().unwrap_or(0.0) + part, weight: 1.0 });
    }

    /// Contributes to a gauge that is the greatest of its parts.
    pub fn max(&mut self, column: Column, places: &Places, part: f64) {
        self.update(column, places, |cell| {
            *cell = Cell { value: cell.so_far().unwrap_or(part).max(part), weight: 1.0 }
        });
    }

    /// Contributes to a gauge that is a sum of numerators over a sum of denominators.
    pub fn ratio(&mut self, column: Column, places: &Places, numerator: f64, denominator: f64) {
        self.update(column, places, |cell| {
            *cell = Cell { value: cell.so_far().unwrap_or(0.0) + numerator, weight: cell.weight + denominator };
        });
    }

    /// Sets `column` at each place where all of `inputs` are present, from their values.
    pub fn derive(
        &mut self,
        column: Column,
        inputs: &[Column],
        values: &mut Vec<f64>,
        mut compute: impl FnMut(&[f64]) -> Option<f64>,
    ) {
        for row in 0..self.places.len() {
            let place = PlaceId(row as u32);
            values.clear();
            values.extend(inputs.iter().map_while(|&input| self.value(input, place)));
            if values.len() == inputs.len()
                && let Some(value) = compute(values)
            {
                self.update_at(column, self.places[row].level, place, |cell| *cell = Cell { value, weight: 1.0 });
            }
        }
    }

    fn update(&mut self, column: Column, places: &Places, change: impl Fn(&mut Cell)) {
        for (level, place) in places.iter() {
            self.update_at(column, level, place, &change);
        }
    }

    fn update_at(&mut self, column: Column, level: Level, PlaceId(row): PlaceId, change: impl Fn(&mut Cell)) {
        let (column, row) = (&mut self.columns[column.0 as usize], row as usize);
        if !column.levels[level as usize] {
            return;
        }
        if row >= column.cells.len() {
            column.cells.reserve_exact(self.places.len() - column.cells.len());
            column.cells.resize(self.places.len(), Cell::default());
            column.listed.resize(self.places.len(), false);
        }
        change(&mut column.cells[row]);
        if !column.hidden && !column.listed[row] {
            column.listed[row] = true;
            self.layout_is_stale = true;
        }
    }

    fn value(&self, column: Column, place: PlaceId) -> Option<f64> {
        let cell = self.columns[column.0 as usize].cells.get(place.0 as usize)?;
        Some(cell.so_far()? / cell.weight)
    }

    pub fn publish(&mut self, section: &mut Section) {
        if std::mem::take(&mut self.layout_is_stale) {
            self.lay_out(section);
        }
        section.values.clear();
        section.values.extend(self.order.iter().map(|&(column, place)| self.value(column, place).unwrap_or(f64::NAN)));
    }

    fn lay_out(&mut self, section: &mut Section) {
        let mut families: BTreeMap<(Signal, &str, Level), Vec<Column>> = BTreeMap::new();
        for (index, column) in self.columns.iter().enumerate() {
            for level in Level::ALL {
                if column.listed.iter().zip(&self.places).any(|(&listed, place)| listed && place.level == level) {
                    let key = (column.metric.signal, &*column.metric.stem, level);
                    families.entry(key).or_default().push(Column(index as u32));
                }
            }
        }
        let mut builder = LayoutBuilder::default();
        self.order.clear();
        for ((signal, _, level), mut columns) in families {
            columns.sort_by_key(|column| &self.columns[column.0 as usize].labels);
            let metric = &self.columns[columns[0].0 as usize].metric;
            let labels = [Place::label_names(level), metric.labels].concat();
            builder.family(&metric.name(level), &metric.help, signal, &labels);
            for (place, &row) in self.rows.iter().filter(|(place, _)| place.level == level) {
                let place_labels: Vec<_> = place.label_values().iter().map(u32::to_string).collect();
                for &column in &columns {
                    let cells = &self.columns[column.0 as usize];
                    if cells.listed.get(row.0 as usize) == Some(&true) {
                        builder.series(place_labels.iter().chain(&cells.labels));
                        self.order.push((column, row));
                    }
                }
            }
        }
        self.order.shrink_to_fit();
        section.layout = Arc::new(builder.finish());
    }
}

impl Cell {
    fn so_far(&self) -> Option<f64> {
        (self.weight != 0.0).then_some(self.value)
    }
}

impl Cells {
    fn is_replaced_by(&self, metric: &Folded) -> bool {
        (&self.metric.stem, self.metric.reach) == (&metric.stem, metric.reach) && self.metric != *metric
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::metrics::{APERF, BUSY_RATIO};
    use crate::snapshot::Snapshot;
    use crate::topology::CpuId;

    /// A table with two threads of one core.
    fn table() -> (Table, [Places; 2]) {
        let mut table = Table::default();
        table.configure(&Config::default());
        let cpu = |id| Cpu { id: CpuId(id), socket: 1, core: 5, die: None, l3: None, numa: None, core_type: None };
        let places = [0, 7].map(|id| table.places(&[cpu(id)], &Level::ALL));
        (table, places)
    }

    fn published(table: &mut Table, snapshot: &mut Snapshot) {
        table.publish(&mut snapshot.sections[0]);
        table.begin_tick();
    }

    #[test]
    fn a_part_that_leaves_keeps_its_share_and_resumes_its_own_total() {
        let ((mut table, [first, second]), mut snapshot) = (table(), Snapshot::default());
        let column = table.column(&APERF, &[]);
        let mut totals = Vec::new();
        for parts in [&[first, second][..], &[first], &[first, second]] {
            parts.iter().for_each(|places| table.add(column, places, 10.0));
            published(&mut table, &mut snapshot);
            let thread = snapshot.value("thread_aperf_cycles_total", &[("cpu", "7"), ("core", "5"), ("socket", "1")]);
            totals.push((thread, snapshot.value("socket_aperf_cycles_total", &[]).unwrap()));
        }
        assert_eq!(totals, [(Some(10.0), 20.0), (None, 30.0), (Some(20.0), 50.0)]);
        assert_eq!(snapshot.value("node_aperf_cycles_total", &[]), None);
    }

    #[test]
    fn a_ratio_is_folded_from_sums_and_is_absent_over_zero() {
        let ((mut table, [first, second]), mut snapshot) = (table(), Snapshot::default());
        let column = table.column(&BUSY_RATIO, &[]);
        table.ratio(column, &first, 1.0, 1.0);
        table.ratio(column, &second, 0.0, 9.0);
        published(&mut table, &mut snapshot);
        assert_eq!(snapshot.value("core_busy_ratio", &[]), Some(0.1));
        table.ratio(column, &first, 0.0, 0.0);
        published(&mut table, &mut snapshot);
        assert_eq!(snapshot.value("core_busy_ratio", &[]), None);
    }

    #[test]
    fn a_redefined_formula_keeps_one_series() {
        let ((mut table, [places, _]), mut snapshot) = (table(), Snapshot::default());
        for (help, value) in [("a / b", 1.0), ("b / a", 2.0)] {
            let column = table.column(&Folded::formula("custom_x", help), &[]);
            table.sum(column, &places, value);
            published(&mut table, &mut snapshot);
        }
        let series: Vec<_> = snapshot.series("socket_custom_x").map(|x| (x.family.help.as_str(), x.value)).collect();
        assert_eq!(series, [("b / a", 2.0)]);
    }
}
