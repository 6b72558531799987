//! `corescope topology`.

use std::io::{self, Write};

use super::Failure;
use super::options::{self, Options};
use crate::hw::sysfs;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: Options,
    /// Print each online CPU's place as JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: Args) -> Result<(), Failure> {
    let topology = sysfs::topology(&*options::host(&args.options.load()?)?, None)?;
    let mut out = io::BufWriter::new(io::stdout().lock());
    if args.json {
        writeln!(out, "{:#}", serde_json::json!({ "cpus": topology.cpus }))?;
    } else {
        write!(out, "{topology}")?;
    }
    Ok(out.flush()?)
}
