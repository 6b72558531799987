//! The increase of some totals over the recent past.

use smallvec::{SmallVec, smallvec};

/// A window keeps this many marks and not every tick, so it covers its length to within one part in this many.
const MARKS: usize = 10;
/// The totals, and as many marks as jitter can make.
const ROWS: usize = MARKS + 4;

#[derive(Clone, Debug)]
pub struct Window {
    length: f64,
    stride: usize,
    /// The time covered when a mark is next dropped or made, so that most ticks look at none.
    due: f64,
    /// The time covered and each total. Then the marks, which are copies of that row, the oldest first. A window over
    /// one total needs no block of its own.
    rows: SmallVec<[f64; 2 * ROWS]>,
}

impl Window {
    /// A window of `length` seconds over `width` totals.
    pub fn new(length: f64, width: usize) -> Self {
        let (stride, mut rows) = (width + 1, smallvec![0.0; 2 * (width + 1)]);
        SmallVec::reserve_exact(&mut rows, (ROWS - 2) * stride);
        Self { length, stride, due: 0.0, rows }
    }

    /// Raises a total as part of the stretch that [`advance`](Self::advance) will close.
    #[inline]
    pub fn add(&mut self, index: usize, increment: f64) {
        self.rows[index + 1] += increment;
    }

    #[inline]
    pub fn advance(&mut self, seconds: f64) {
        self.rows[0] += seconds;
        if self.rows[0] >= self.due {
            self.move_marks();
        }
    }

    fn move_marks(&mut self) {
        let (stride, now, step) = (self.stride, self.rows[0], self.length / MARKS as f64);
        // Ticks jitter, so one that is a little short of a whole step or window counts as one.
        let drop_at = |rows: &[f64]| rows.get(2 * stride).map_or(f64::INFINITY, |next| next + self.length - step / 2.0);
        let mark_at = |rows: &[f64]| rows[rows.len() - stride] + 0.95 * step;
        while now >= drop_at(&self.rows) {
            self.rows.copy_within(2 * stride.., stride);
            self.rows.truncate(self.rows.len() - stride);
        }
        if now >= mark_at(&self.rows) {
            let end = self.rows.len();
            self.rows.resize(end + stride, 0.0);
            self.rows.copy_within(..stride, end);
        }
        self.due = drop_at(&self.rows).min(mark_at(&self.rows));
    }

    /// The time that the increases cover.
    #[inline]
    pub fn seconds(&self) -> f64 {
        self.rows[0] - self.rows[self.stride]
    }

    #[inline]
    pub fn increase(&self, index: usize) -> f64 {
        self.rows[index + 1] - self.rows[self.stride + index + 1]
    }

    #[inline]
    pub fn rate(&self, index: usize) -> Option<f64> {
        (self.seconds() > 0.0).then(|| self.increase(index) / self.seconds())
    }

    /// Forgets the past, so that a gauge does not average across an outage.
    pub fn clear(&mut self) {
        self.rows.truncate(2 * self.stride);
        self.rows.copy_within(..self.stride, self.stride);
        self.due = 0.0;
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
            for seconds in ticks {
                window.advance(seconds);
            }
            prop_assert!((19.0..23.0).contains(&window.seconds()));
            prop_assert!(!window.rows.spilled());
        }
    }
}
