//! The rates that an event has had, and which of them apply to a tick.

use super::Tick;

/// How many samples an event keeps.
const SAMPLES: usize = 16;

/// A difference in log load counts this many times as much as one in log IPC, both squared.
const LOAD_WEIGHT: f32 = 100.0;

/// The distance that one tick of age adds.
const TICK_DISTANCE: f32 = 0.01;

/// Within this distance a new sample takes over from an old one.
const TWIN_DISTANCE: f32 = 0.004;

/// How much of its trust a sample loses to a twin.
const TWIN_LOSS: f32 = 0.5;

/// Within this distance a new sample can show an old one to have been a burst.
const BURST_DISTANCE: f32 = 0.05;

/// How fast a burst loses trust, for each multiple by which it exceeds the new rate.
const BURST_LOSS: f32 = 0.1;

/// How much of its trust a sample loses to any newer one.
const FADE: f32 = 0.002;

/// The variances of log IPC and of log load below which a slope is taken for noise.
const IPC_RIDGE: f64 = 0.00003;
const LOAD_RIDGE: f64 = 0.0001;

/// What is known of every tick, whichever set counted.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Conditions {
    pub tick: u32,
    /// The logarithm of instructions per cycle, or NaN if that is unknown.
    ipc: f32,
    /// The logarithm of cycles per second, or NaN if that is unknown.
    load: f32,
}

impl Conditions {
    pub fn of(tick: &Tick<'_>, number: u32) -> Self {
        let log_ratio = |above: Option<f64>, below: Option<f64>| {
            above
                .zip(below)
                .map(|(above, below)| (above / below).ln() as f32)
                .filter(|log| log.is_finite())
                .unwrap_or(f32::NAN)
        };
        Self {
            tick: number,
            ipc: log_ratio(tick.instructions, tick.cycles),
            load: log_ratio(tick.cycles, Some(tick.seconds)),
        }
    }

    pub fn ticks_from(&self, other: &Self) -> f32 {
        (self.tick.wrapping_sub(other.tick) as i32).unsigned_abs() as f32
    }

    /// By how much IPC and load exceed another tick's. What either tick does not know is taken to be the same.
    fn above(&self, other: &Self) -> [f32; 2] {
        [self.ipc - other.ipc, self.load - other.load]
            .map(|difference| if difference.is_nan() { 0.0 } else { difference })
    }

    /// How unlike two ticks are in what the CPU did.
    fn contrast(&self, other: &Self) -> f32 {
        let [ipc, load] = self.above(other);
        ipc.powi(2) + LOAD_WEIGHT * load.powi(2)
    }

    /// The same, and how far apart they are in time. The parts of one tick are a quarter of a tick apart.
    pub fn distance(&self, other: &Self) -> f32 {
        self.contrast(other) + TICK_DISTANCE * self.ticks_from(other).max(0.25)
    }
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Sample {
    pub conditions: Conditions,
    pub rate: f32,
    /// The exposure over which the rate was measured.
    pub exposure: f32,
}

/// What the samples say about a tick.
#[derive(Clone, Copy, Debug)]
pub(super) struct Recall {
    pub rate: f64,
    /// The standard deviation of the samples about the fit.
    pub spread: f64,
    /// The lowest rate of any sample.
    pub lowest: f64,
}

/// A few samples of each phase of the workload. A new one displaces the least trusted.
#[derive(Clone, Debug, Default)]
pub(super) struct Memory {
    samples: [Sample; SAMPLES],
    /// From 1 for the newest sample down to 0 for an empty place.
    trust: [f32; SAMPLES],
}

impl Memory {
    /// Trust is lost mainly to newer samples of the same phase, so a phase that seldom comes is remembered for long.
    pub fn learn(&mut self, new: Sample) {
        for (old, trust) in self.samples.iter().zip(&mut self.trust) {
            let contrast = old.conditions.contrast(&new.conditions);
            *trust *= (1.0 - FADE) * (1.0 - TWIN_LOSS / (1.0 + contrast / TWIN_DISTANCE));
            // Even a small weight on a rate thousands of times too high would swamp the estimate.
            if old.rate > new.rate {
                *trust /= 1.0 + BURST_LOSS * (old.rate / new.rate - 1.0).min(1e4) / (1.0 + contrast / BURST_DISTANCE);
            }
        }
        let weakest = (0..SAMPLES).min_by(|&a, &b| self.trust[a].total_cmp(&self.trust[b])).unwrap_or(0);
        (self.samples[weakest], self.trust[weakest]) = (new, 1.0);
    }

    /// Fits a plane to the rates over log IPC and log load, with near samples weighing most, and reads it at
    /// `conditions`. It never leaves the range of the samples. There must be one.
    pub fn recall(&self, conditions: &Conditions) -> Recall {
        let mut moments = Moments::default();
        let (mut lowest, mut highest) = (f64::INFINITY, 0.0_f64);
        for (sample, &trust) in self.samples.iter().zip(&self.trust).filter(|&(_, &trust)| trust > 0.0) {
            let weight = f64::from(trust) * f64::from(sample.exposure)
                / f64::from(sample.conditions.distance(conditions)).powi(2);
            let [ipc, load] = sample.conditions.above(conditions);
            moments.add(weight, [ipc, load, sample.rate].map(f64::from));
            (lowest, highest) = (lowest.min(sample.rate.into()), highest.max(sample.rate.into()));
        }
        let (rate, spread) = moments.fit();
        Recall { rate: rate.max(lowest).min(highest), spread, lowest }
    }
}

/// Weighted sums of IPC, load and rate, and of their products.
#[derive(Default)]
struct Moments {
    weight: f64,
    sums: [f64; 3],
    products: [[f64; 3]; 3],
}

impl Moments {
    fn add(&mut self, weight: f64, point: [f64; 3]) {
        self.weight += weight;
        for (row, &value) in point.iter().enumerate() {
            self.sums[row] += weight * value;
            for (product, other) in self.products[row].iter_mut().zip(point) {
                *product += weight * value * other;
            }
        }
    }

    /// Ridge regression: the rate where IPC and load are zero, and the deviation that is left.
    fn fit(&self) -> (f64, f64) {
        const IPC: usize = 0;
        const LOAD: usize = 1;
        const RATE: usize = 2;
        let mean = self.sums.map(|sum| sum / self.weight);
        let covariance = |a: usize, b: usize| self.products[a][b] / self.weight - mean[a] * mean[b];
        let (ipc, load) = (covariance(IPC, IPC) + IPC_RIDGE, covariance(LOAD, LOAD) + LOAD_RIDGE);
        let (both, with_ipc, with_load) = (covariance(IPC, LOAD), covariance(IPC, RATE), covariance(LOAD, RATE));
        let determinant = ipc * load - both * both;
        let ipc_slope = (with_ipc * load - with_load * both) / determinant;
        let load_slope = (with_load * ipc - with_ipc * both) / determinant;
        let unexplained = covariance(RATE, RATE) - ipc_slope * with_ipc - load_slope * with_load;
        (mean[RATE] - ipc_slope * mean[IPC] - load_slope * mean[LOAD], unexplained.max(0.0).sqrt())
    }
}
