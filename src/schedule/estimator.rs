//! What happened while an event was off.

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

/// What to add to an event's totals for a tick. Neither is negative.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Estimate {
    pub count: f64,
    /// Summed over a period, it says how far off the sum of `count` may be.
    pub uncertainty: f64,
}

/// Fills in the time for which one PMU's events were off.
#[derive(Clone, Debug)]
pub struct Estimator {
    /// Each event's last count per cycle, or per second.
    rates: Vec<Option<f64>>,
}

impl Estimator {
    pub fn new(events: usize) -> Self {
        Self { rates: vec![None; events] }
    }

    /// Writes each event's estimate, or `None` for one that has never been seen. It does not allocate.
    pub fn advance(&mut self, tick: &Tick<'_>, estimates: &mut [Option<Estimate>]) {
        let exposure = tick.cycles.unwrap_or(tick.seconds);
        for ((rate, seen), estimate) in self.rates.iter_mut().zip(tick.observed).zip(estimates) {
            if seen.share * exposure > 0.0 {
                *rate = Some(seen.count / (seen.share * exposure));
            }
            let unseen = rate.map(|rate| rate * exposure * (1.0 - seen.share).max(0.0));
            *estimate = unseen
                .or((seen.share >= 1.0).then_some(0.0))
                .map(|unseen| Estimate { count: seen.count + unseen, uncertainty: unseen });
        }
    }
}
