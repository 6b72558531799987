//! What happened while an event was off.
//!
//! An event's *rate* is its count per unit of *exposure*: per cycle, or per second where there are no cycles.

mod memory;
#[cfg(test)]
mod tests;
mod track;

use memory::Conditions;
use smallvec::{SmallVec, smallvec};
use track::Track;

/// One tick of one PMU.
#[derive(Clone, Copy, Debug)]
pub struct Tick<'a> {
    pub seconds: f64,
    /// The cycles of the whole tick. Without them, estimates go by time.
    pub cycles: Option<f64>,
    /// The instructions of the whole tick.
    pub instructions: Option<f64>,
    /// One for each event.
    pub observed: &'a [Observation],
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Observation {
    pub count: f64,
    /// The part of the tick's cycles, or else of its time, for which the event counted: 0 if it was off.
    pub share: f64,
}

/// What to add to an event's totals for a tick. Neither is negative, and `count` is at least what was observed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Estimate {
    pub count: f64,
    /// Summed over a period, it says how far off the sum of `count` may be. Zero while the event is always counted.
    pub uncertainty: f64,
}

/// A share above this differs from the whole tick only by the time between two reads.
const WHOLE_TICK: f64 = 0.99;

/// How many ticks the usual exposure is averaged over.
const EXPOSURE_TICKS: f64 = 8.0;

/// Fills in the time for which one PMU's events were off.
#[derive(Clone, Debug)]
pub struct Estimator {
    by_cycles: bool,
    history: History,
}

#[derive(Clone, Debug)]
enum History {
    /// With one set, an event is off only when something else takes its counter, and its last rate has to do.
    Steady {
        rates: SmallVec<[Option<f64>; 4]>,
    },
    Rotating {
        tracks: Box<[Track]>,
        ticks: u32,
        usual_exposure: f64,
    },
}

/// What all of a PMU's events have in common in a tick.
struct Moment {
    conditions: Conditions,
    exposure: f64,
    usual_exposure: f64,
}

impl Estimator {
    /// For a plan of so many sets. With one set it keeps 16 bytes for each event, and with more about 550.
    pub fn new(events: usize, sets: usize) -> Self {
        let history = match sets {
            0 | 1 => History::Steady { rates: smallvec![None; events] },
            _ => History::Rotating { tracks: vec![Track::default(); events].into(), ticks: 0, usual_exposure: 0.0 },
        };
        Self { by_cycles: true, history }
    }

    /// Writes each event's estimate, or `None` for one that has never been seen. It does not allocate.
    pub fn advance(&mut self, tick: &Tick<'_>, estimates: &mut [Option<Estimate>]) {
        if std::mem::replace(&mut self.by_cycles, tick.cycles.is_some()) != self.by_cycles {
            self.forget();
        }
        let exposure = tick.cycles.unwrap_or(tick.seconds);
        let events = tick.observed.iter().zip(estimates);
        match &mut self.history {
            History::Steady { rates } => {
                for (rate, (seen, estimate)) in rates.iter_mut().zip(events) {
                    *rate = seen.rate(exposure).or(*rate);
                    *estimate = rate.map(|rate| seen.held(rate, exposure)).or(seen.by_itself());
                }
            }
            History::Rotating { tracks, ticks, usual_exposure } => {
                *ticks = ticks.wrapping_add(1);
                *usual_exposure += (exposure - *usual_exposure) / EXPOSURE_TICKS;
                let moment =
                    Moment { conditions: Conditions::of(tick, *ticks), exposure, usual_exposure: *usual_exposure };
                for (track, (seen, estimate)) in tracks.iter_mut().zip(events) {
                    *estimate = track.advance(seen, &moment).or(seen.by_itself());
                }
            }
        }
    }

    /// Rates per cycle say nothing about rates per second.
    fn forget(&mut self) {
        match &mut self.history {
            History::Steady { rates } => rates.fill(None),
            History::Rotating { tracks, usual_exposure, .. } => {
                tracks.fill(Track::default());
                *usual_exposure = 0.0;
            }
        }
    }
}

impl Observation {
    fn rate(&self, exposure: f64) -> Option<f64> {
        let counted = self.share.min(1.0) * exposure;
        (counted > 0.0).then(|| self.count / counted)
    }

    /// The exposure for which the event was off.
    fn missed(&self, exposure: f64) -> f64 {
        (1.0 - self.share).max(0.0) * exposure
    }

    /// The estimate at a rate for which there is no other evidence, so that all that it adds is in doubt.
    fn held(&self, rate: f64, exposure: f64) -> Estimate {
        let added = rate * self.missed(exposure);
        Estimate { count: self.count + added, uncertainty: added }
    }

    /// The estimate for an event that has no rate yet, because it has only been on while the CPU slept.
    fn by_itself(&self) -> Option<Estimate> {
        (self.share > 0.0).then_some(Estimate { count: self.count, uncertainty: 0.0 })
    }
}
