//! The increase of some totals over the recent past.

use std::collections::VecDeque;

/// A window keeps this many marks and not every tick, so it covers its length to within one part in this many.
const MARKS: usize = 10;

#[derive(Clone, Debug)]
pub struct Window {
    length: f64,
    /// The time covered, then each total.
    totals: Box<[f64]>,
    /// Copies of `totals`, the oldest first.
    marks: VecDeque<f64>,
}

impl Window {
    /// A window of `length` seconds over `width` totals.
    pub fn new(length: f64, width: usize) -> Self {
        let mut marks = VecDeque::with_capacity((MARKS + 3) * (width + 1));
        marks.resize(width + 1, 0.0);
        Self { length, totals: vec![0.0; width + 1].into(), marks }
    }

    /// Raises a total as part of the stretch that [`advance`](Self::advance) will close.
    pub fn add(&mut self, index: usize, increment: f64) {
        self.totals[index + 1] += increment;
    }

    pub fn advance(&mut self, seconds: f64) {
        self.totals[0] += seconds;
        let (stride, now, step) = (self.totals.len(), self.totals[0], self.length / MARKS as f64);
        // Ticks jitter, so one that is a little short of a whole step or window counts as one.
        while self.marks.get(stride).is_some_and(|second| now - second >= self.length - step / 2.0) {
            self.marks.drain(..stride);
        }
        if now - self.marks[self.marks.len() - stride] >= 0.95 * step {
            self.marks.extend(&self.totals);
        }
    }

    /// The time that the increases cover.
    pub fn seconds(&self) -> f64 {
        self.totals[0] - self.marks[0]
    }

    pub fn increase(&self, index: usize) -> f64 {
        self.totals[index + 1] - self.marks[index + 1]
    }

    pub fn rate(&self, index: usize) -> Option<f64> {
        (self.seconds() > 0.0).then(|| self.increase(index) / self.seconds())
    }

    /// Forgets the past, so that a gauge does not average across an outage.
    pub fn clear(&mut self) {
        self.marks.clear();
        self.marks.extend(&self.totals);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn what_is_older_than_the_window_is_forgotten() {
        let mut window = Window::new(30.0, 1);
        for increment in [[1000.0; 40], [2.0; 40]].concat() {
            window.add(0, increment);
            window.advance(1.0);
        }
        assert_eq!(window.rate(0), Some(2.0));
        window.clear();
        assert_eq!(window.rate(0), None);
    }

    #[test]
    fn a_window_as_long_as_a_tick_holds_the_last_tick() {
        let mut window = Window::new(1.0, 1);
        for (increment, seconds) in [(5.0, 1.01), (7.0, 0.99)] {
            window.add(0, increment);
            window.advance(seconds);
        }
        assert_eq!(window.increase(0), 7.0);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 64, ..ProptestConfig::default() })]

        #[test]
        fn it_covers_its_length_without_growing(ticks in prop::collection::vec(0.01..2.0f64, 200..400)) {
            let mut window = Window::new(20.0, 1);
            let capacity = window.marks.capacity();
            for seconds in ticks {
                window.advance(seconds);
            }
            prop_assert!((19.0..23.0).contains(&window.seconds()));
            prop_assert_eq!(window.marks.capacity(), capacity);
        }
    }
}
