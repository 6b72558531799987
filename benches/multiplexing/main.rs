//! How far multiplexed estimates are from the truth, beside perf's. `docs/performance.md` gives the method.

mod replay;
mod trace;

use std::error::Error;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use replay::{Score, WINDOWS};
use trace::Trace;

const USAGE: &str = "\
usage: cargo bench --bench multiplexing -- TRACE...

A trace is a tab-separated recording in which all events were counted at once: the header
`seconds cycles [instructions] EVENT...`, then a row of counts for each interval.";

type Scores = [Option<Score>; WINDOWS.len()];

fn main() -> ExitCode {
    // Cargo adds `--bench`.
    let paths: Vec<PathBuf> =
        std::env::args_os().skip(1).filter(|argument| argument != "--bench").map(Into::into).collect();
    if paths.is_empty() {
        // Not a failure, so that a plain `cargo bench` goes on to the other benchmarks.
        eprintln!("{USAGE}");
        return ExitCode::SUCCESS;
    }
    run(&paths, &mut io::stdout().lock()).map_or_else(
        |error| {
            eprintln!("error: {error}");
            ExitCode::from(2)
        },
        |()| ExitCode::SUCCESS,
    )
}

fn run(paths: &[PathBuf], out: &mut impl Write) -> Result<(), Box<dyn Error>> {
    let mut rows: Vec<(String, Scores)> = Vec::new();
    for path in paths {
        let trace = Trace::read(path)?;
        let scores = replay::score(&trace, 0);
        if scores[0].is_none() {
            return Err(format!("{}: no event occurs in any window of {} rows", path.display(), WINDOWS[0]).into());
        }
        rows.push((trace.name, scores));
    }
    let means: Scores = std::array::from_fn(|window| {
        Score::mean(&rows.iter().filter_map(|(_, scores)| scores[window]).collect::<Vec<_>>())
    });
    rows.push(("mean".to_owned(), means));
    print_table(&rows, out)?;
    for (rows, mean) in WINDOWS.iter().zip(means).rev() {
        if let Some(Score { error, baseline, .. }) = mean {
            writeln!(out, "error over the baseline's, windows of {rows} rows: {:.3}", error / baseline)?;
        }
    }
    Ok(())
}

fn print_table(rows: &[(String, Scores)], out: &mut impl Write) -> io::Result<()> {
    let width = rows.iter().map(|(name, _)| name.chars().count()).fold("trace".len(), usize::max);
    let mut line =
        |name: &str, cells: [String; WINDOWS.len()]| writeln!(out, "{name:width$} | {}", cells.join(" | ").trim_end());
    let columns = |[a, b, c, d]: [&str; 4]| format!("{a:>7} {b:>8} {c:>11} {d:>7}");
    line("", WINDOWS.map(|rows| format!("{:^36}", format!("windows of {rows} rows"))))?;
    line("trace", WINDOWS.map(|_| columns(["error", "baseline", "uncertainty", "covered"])))?;
    for (name, scores) in rows {
        let percentages = |score: Score| {
            [score.error, score.baseline, score.uncertainty, score.covered].map(|part| format!("{:.1}%", 100.0 * part))
        };
        line(
            name,
            scores.map(|score| {
                columns(score.map(percentages).as_ref().map_or(["-"; 4], |cells| cells.each_ref().map(String::as_str)))
            }),
        )?;
    }
    writeln!(out)
}
