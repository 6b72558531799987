//! A report as a table, as CSV or as JSON.

use std::io::{self, Write};
use std::time::Duration;

use clap::ValueEnum;
use serde_json::{Map, Value, json};

use super::bill::Bill;
use super::coverage::NodeCoverage;
use super::period::{Millis, Period};
use super::{Report, Request};

/// The version of the JSON's layout.
const VERSION: u32 = 1;

const SCOPE: &str = "CPU package and DRAM energy as the processors measure it, not power at the wall";

/// How many nodes with gaps the text names. The JSON has them all.
const NODES_SHOWN: usize = 50;

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Format {
    Table,
    Csv,
    Json,
}

pub fn write(out: &mut impl Write, format: Format, report: &Report, request: &Request) -> io::Result<()> {
    match format {
        Format::Table => {
            table(out, &report.bill)?;
            write!(out, "\n{}", summary(report, request))
        }
        Format::Csv => csv(out, &report.bill),
        Format::Json => {
            serde_json::to_writer_pretty(&mut *out, &json(report, request))?;
            writeln!(out)
        }
    }
}

/// What the numbers are, and how much of the period they cover.
pub fn summary(report: &Report, request: &Request) -> String {
    let (period, coverage) = (&request.period, &report.coverage);
    let unfinished = if period.unfinished { ", and it is not over yet" } else { "" };
    let mut lacking: Vec<_> =
        coverage.nodes.iter().filter(|node| node.missing() > 0 || !node.jumps.is_empty()).collect();
    lacking.sort_by_key(|node| -node.missing());
    // Rounded down, so that only full coverage reads as 100%.
    let percent = (coverage.ratio * 1e4).floor() / 100.0;
    let mut text = format!(
        "Energy:   {SCOPE}\nPeriod:   {period}{unfinished}\nCoverage: {percent:.2}%; nodes: {}, with gaps: {}\n",
        coverage.nodes.len(),
        lacking.len()
    );
    text.extend(lacking.iter().take(NODES_SHOWN).map(|node| describe(node, period)));
    if lacking.len() > NODES_SHOWN {
        text += &format!("  and {} more, which --json lists\n", lacking.len() - NODES_SHOWN);
    }
    text
}

fn describe(node: &NodeCoverage, period: &Period) -> String {
    let time = |millis: Millis| humantime::format_duration(Duration::from_secs((millis as u64).div_ceil(1000)));
    let gaps = node.gaps.iter().max_by_key(|gap| gap.length()).map(|longest| {
        let which =
            if node.gaps.len() > 1 { format!(" in {} gaps, the longest", node.gaps.len()) } else { String::new() };
        format!("no samples for {}{which} from {}", time(node.without_samples()), period.show(longest.start))
    });
    let unmeasured = (node.unmeasured > 0).then(|| format!("the agent lost {} of energy", time(node.unmeasured)));
    let jumps = node.jumps.first().map(|&first| {
        let more = if node.jumps.len() > 1 { format!(" and {} more", node.jumps.len() - 1) } else { String::new() };
        format!("not billed: an impossible jump of its totals at {}{more}", period.show(first))
    });
    let name = if node.cluster.is_empty() { node.name.clone() } else { format!("{}/{}", node.cluster, node.name) };
    format!(
        "  {}: {}\n",
        printable(&name),
        gaps.into_iter().chain(unmeasured).chain(jumps).collect::<Vec<_>>().join("; ")
    )
}

fn table(out: &mut impl Write, bill: &Bill) -> io::Result<()> {
    // Each column shows five digits of its total, however short the period.
    let decimals = |total: &Option<f64>| (4.0 - total.unwrap_or(1.0).log10().floor()).clamp(2.0, 9.0) as usize;
    let line = |keys: Vec<String>, amounts: &[Option<f64>]| {
        let amount =
            |(amount, total): (&Option<f64>, _)| amount.map_or("-".into(), |a| format!("{a:.*}", decimals(total)));
        keys.into_iter().chain(amounts.iter().zip(&bill.total).map(amount)).collect::<Vec<_>>()
    };
    let heading = |column: &&str| column.replace('_', " ").to_uppercase().replace("KWH", "kWh").replace("E KG", "e kg");
    let keys = bill.key_columns.len();
    let mut lines = vec![bill.key_columns.iter().chain(&bill.amount_columns).map(heading).collect()];
    lines.extend(bill.rows.iter().map(|row| line(row.keys.iter().map(|key| printable(key)).collect(), &row.amounts)));
    lines.push(line((0..keys).map(|column| if column == 0 { "TOTAL" } else { "" }.into()).collect(), &bill.total));
    let width = |column: usize| lines.iter().map(|cells| cells[column].chars().count()).max().unwrap_or(0).min(80);
    let widths: Vec<_> = (0..lines[0].len()).map(width).collect();
    for cells in &lines {
        let pad = |(column, (cell, &width)): (usize, (&String, &usize))| {
            if column < keys { format!("{cell:width$}") } else { format!("{cell:>width$}") }
        };
        writeln!(out, "{}", cells.iter().zip(&widths).enumerate().map(pad).collect::<Vec<_>>().join("  "))?;
    }
    Ok(())
}

/// Anyone who can name a cgroup chooses this text, so it must not steer the terminal.
fn printable(text: &str) -> String {
    let steers = |c: char| c.is_control() || matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    text.chars().map(|c| if steers(c) { c.escape_default().to_string() } else { c.to_string() }).collect()
}

fn csv(out: &mut impl Write, bill: &Bill) -> io::Result<()> {
    // In memory first, because the csv crate hides the kind of an error, and a closed pipe is told by its kind.
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(bill.key_columns.iter().chain(&bill.amount_columns))?;
    for row in &bill.rows {
        let amounts = row.amounts.iter().map(|amount| amount.map(|a| format!("{a:.9}")).unwrap_or_default());
        writer.write_record(row.keys.iter().map(|key| inert(key)).chain(amounts))?;
    }
    out.write_all(&writer.into_inner().map_err(|error| error.into_error())?)
}

/// A spreadsheet runs a cell that starts like a formula, and where the separator is `;` a cell starts after each.
fn inert(text: &str) -> String {
    let guard = |part: &str| {
        let is_formula = part.trim_start_matches([' ', '"']).starts_with(['=', '+', '-', '@']);
        format!("{}{part}", if is_formula { "'" } else { "" })
    };
    printable(text).split(';').map(guard).collect::<Vec<_>>().join(";")
}

fn json(report: &Report, request: &Request) -> Value {
    let (bill, period) = (&report.bill, &request.period);
    let object = |keys: &[String], amounts: &[Option<f64>]| -> Map<String, Value> {
        let keys = bill.key_columns.iter().zip(keys).map(|(column, key)| (column.to_string(), json!(key)));
        keys.chain(bill.amount_columns.iter().zip(amounts).map(|(column, a)| (column.to_string(), json!(a)))).collect()
    };
    let seconds = |millis: Millis| millis as f64 / 1e3;
    let node = |node: &NodeCoverage| {
        let gaps = node.gaps.iter().map(
            |gap| json!({"from": period.show(gap.start), "to": period.show(gap.end), "seconds": seconds(gap.length())}),
        );
        json!({
            "cluster": node.cluster,
            "node": node.name,
            "missing_seconds": seconds(node.missing()),
            "unmeasured_seconds": seconds(node.unmeasured),
            "jumps": node.jumps.iter().map(|&time| period.show(time)).collect::<Vec<_>>(),
            "gaps": gaps.collect::<Vec<_>>(),
        })
    };
    let name = |value: Option<clap::builder::PossibleValue>| value.map(|value| value.get_name().to_owned());
    json!({
        "version": VERSION,
        "scope": SCOPE,
        "from": period.show(period.span.start),
        "to": period.show(period.span.end),
        "unfinished": period.unfinished,
        "by": name(request.by.to_possible_value()),
        "idle": name(request.idle.to_possible_value()),
        "pue": request.rates.pue,
        "price": request.rates.price,
        "carbon_intensity": request.rates.carbon_intensity,
        "rows": bill.rows.iter().map(|row| object(&row.keys, &row.amounts)).collect::<Vec<_>>(),
        "total": object(&[], &bill.total),
        "coverage": {"ratio": report.coverage.ratio, "nodes": report.coverage.nodes.iter().map(node).collect::<Vec<_>>()},
    })
}
