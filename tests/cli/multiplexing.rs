//! The estimator's accuracy on recordings from real machines, by the benchmark's own replay.

#[path = "../../benches/multiplexing/replay.rs"]
mod replay;
#[path = "../../benches/multiplexing/trace.rs"]
mod trace;

use std::path::Path;

use replay::{Score, WINDOWS};
use trace::Trace;

/// The most that the mean error may be of the baseline's, for each of [`WINDOWS`].
const TARGETS: [f64; 2] = [0.7, 0.85];

fn corpus() -> Option<Vec<Trace>> {
    let Ok(files) = Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared/corpus/traces/counters").read_dir() else {
        println!("skipped: there is no ../shared/corpus");
        return None;
    };
    Some(files.map(|file| Trace::read(&file.unwrap().path()).unwrap()).collect())
}

/// For each length of window, each trace's score.
fn scores(traces: &[Trace], first_tick: u64) -> [Vec<Score>; 2] {
    let scores: Vec<_> = traces.iter().map(|trace| replay::score(trace, first_tick)).collect();
    [0, 1].map(|window| scores.iter().map(|scores| scores[window].unwrap()).collect())
}

fn assert_targets(case: &str, scores: &[Vec<Score>; 2]) {
    for ((rows, target), scores) in WINDOWS.iter().zip(TARGETS).zip(scores) {
        let Score { error, baseline, .. } = Score::mean(scores).unwrap();
        println!("{case}, {rows} rows: {:.2}", error / baseline);
        assert!(error <= target * baseline, "{case}, {rows} rows: {error} against {baseline}");
    }
}

fn reshaped(trace: &Trace, reshape: Reshape) -> Trace {
    Trace {
        name: trace.name.clone(),
        seconds: reshape(&trace.seconds),
        cycles: reshape(&trace.cycles),
        instructions: trace.instructions.as_deref().map(reshape),
        events: trace.events.iter().map(|column| reshape(column)).collect(),
    }
}

type Reshape = fn(&[f64]) -> Vec<f64>;

#[test]
#[ignore = "needs ../shared/corpus"]
fn estimates_beat_perfs_and_their_uncertainty_is_honest() {
    let Some(traces) = corpus() else { return };
    let scores = scores(&traces, 0);
    assert_targets("as recorded", &scores);
    for (scores, (baseline, covered)) in scores.iter().zip([(0.105, 0.9), (0.065, 0.95)]) {
        let mean = Score::mean(scores).unwrap();
        assert!((mean.baseline - baseline).abs() < 0.0005, "the baseline has moved: {mean:?}");
        assert!(mean.covered >= covered && mean.uncertainty <= 5.0 * mean.error, "{mean:?}");
        for (trace, score) in traces.iter().zip(scores) {
            assert!(score.error <= score.baseline + 0.01 && score.covered >= 0.7, "{}: {score:?}", trace.name);
        }
    }
}

#[test]
#[ignore = "needs ../shared/corpus"]
fn the_accuracy_does_not_hang_on_the_rotations_draws_or_the_recordings_shape() {
    let Some(traces) = corpus() else { return };
    assert_targets("a later start of the rotation", &scores(&traces, 1_000_000));
    let shapes: [(&str, Reshape); 4] = [
        ("backwards", |column| column.iter().rev().copied().collect()),
        ("rows summed in fours", |column| column.chunks(4).map(|rows| rows.iter().sum()).collect()),
        ("first halves", |column| column[..column.len() / 2].to_vec()),
        ("second halves", |column| column[column.len() / 2..].to_vec()),
    ];
    let check = |case, change: &dyn Fn(&Trace) -> Trace| {
        assert_targets(case, &scores(&traces.iter().map(change).collect::<Vec<_>>(), 0));
    };
    for (case, reshape) in shapes {
        check(case, &|trace| reshaped(trace, reshape));
    }
    check("without instructions", &|trace| Trace { instructions: None, ..reshaped(trace, <[f64]>::to_vec) });
    for (case, first) in [("even events", 0), ("odd events", 1)] {
        let events = |trace: &Trace| trace.events.iter().skip(first).step_by(2).cloned().collect();
        check(case, &|trace| Trace { events: events(trace), ..reshaped(trace, <[f64]>::to_vec) });
    }
}

#[test]
fn a_trace_reads_the_same_however_it_was_saved_and_a_bad_one_is_blamed_by_line() {
    let read = |text: &str| {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        Trace::read(file.path())
    };
    let trace = read("\u{feff}# made up\r\nSeconds\tCycles\ta\tb\r\n\r\n0.5\t9\t1\t2\r\n").unwrap();
    assert_eq!((trace.cycles, trace.instructions, trace.events), (vec![9.0], None, vec![vec![1.0], vec![2.0]]));
    for (text, line) in
        [("seconds,cycles,a", 1), ("seconds\tcycles\ta\n1\t2", 2), ("seconds\tcycles\ta\n\n1\t2\t-3", 3)]
    {
        assert_eq!(read(text).err().unwrap().origin.line, Some(line), "{text}");
    }
}
