//! `corescope serve`.

use super::Failure;
use super::options::Options;

#[derive(Debug, clap::Args)]
pub struct Args {
    #[command(flatten)]
    options: Options,
}

pub fn run(_args: Args) -> Result<(), Failure> {
    todo!()
}
