//! `--map`: which cost centre pays for each tenant.

use std::collections::BTreeMap;
use std::path::Path;

use csv::StringRecord;

use crate::delimited;
use crate::input::{self, InputError, Origin};

const MAX_FILE_SIZE: u64 = 16 << 20;

const TENANT: &str = "tenant";

/// By the tenant and the kind in lower case, since spreadsheets add capitals. An empty kind stands for all.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CostCentres(BTreeMap<(String, String), String>);

impl CostCentres {
    pub fn read(path: &Path) -> Result<Self, InputError> {
        Self::parse(&input::read_text(path, MAX_FILE_SIZE)?, &Origin::new(path.display()))
    }

    fn parse(text: &str, origin: &Origin) -> Result<Self, InputError> {
        let mut map = Self::default();
        if delimited::has_header(text, TENANT) {
            delimited::read(text, TENANT, origin, |header, record| {
                let cell = |column: Option<usize>| column.and_then(|column| record.get(column)).unwrap_or_default();
                let named = |wanted| header.iter().position(|name| name.eq_ignore_ascii_case(wanted));
                map.add(cell(named(TENANT)), cell(named("kind")), cell(Some(centre_column(header)?)))
            })?;
        } else {
            delimited::read_headless(text, origin, |record| match delimited::filled(record) {
                1 | 2 if record.len() > 1 => map.add(&record[0], "", &record[1]),
                _ => Err("expected a tenant and its cost centre, or a header such as `tenant,cost_centre`".into()),
            })?;
        }
        if map.0.is_empty() { Err(origin.error("it gives no tenant a cost centre")) } else { Ok(map) }
    }

    fn add(&mut self, tenant: &str, kind: &str, centre: &str) -> Result<(), String> {
        if centre.is_empty() {
            return Ok(());
        }
        if tenant.is_empty() && kind.is_empty() {
            return Err(format!("the row of `{centre}` has no tenant"));
        }
        if [tenant, centre].iter().any(|cell| cell.contains(['\n', '\r'])) {
            return Err("a cell spans several lines: is a quote left open?".into());
        }
        match self.0.insert((tenant.to_lowercase(), kind.to_lowercase()), centre.to_owned()) {
            Some(earlier) if earlier != centre => Err(format!("`{tenant}` belongs to both `{earlier}` and `{centre}`")),
            _ => Ok(()),
        }
    }

    /// The most particular row decides: tenant and kind, then tenant, then kind.
    pub(super) fn of(&self, kind: &str, tenant: &str) -> Option<&str> {
        let keys = [(tenant, kind), (tenant, ""), ("", kind)];
        keys.iter().find_map(|(tenant, kind)| self.0.get(&(tenant.to_lowercase(), kind.to_lowercase()))).map(|c| &**c)
    }
}

/// The column called cost centre in any spelling, or else the only one that is left.
fn centre_column(header: &StringRecord) -> Result<usize, String> {
    let letters = |name: &str| name.to_ascii_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let names: Vec<_> = header.iter().map(letters).collect();
    let others: Vec<_> = (0..names.len()).filter(|&column| !["", TENANT, "kind"].contains(&&*names[column])).collect();
    match (names.iter().position(|name| name == "costcentre" || name == "costcenter"), others.as_slice()) {
        (Some(column), _) | (None, &[column]) => Ok(column),
        _ => Err("the header does not say which column is the cost centre: call it cost_centre".into()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<CostCentres, InputError> {
        CostCentres::parse(text, &Origin::new("map.csv"))
    }

    #[test]
    fn a_map_reads_the_same_however_it_was_saved() {
        let clean = parse("tenant,cost_centre\nshop,\"R&D, north\"\nml,0042\n").unwrap();
        assert_eq!((clean.of("kubernetes", "ml"), clean.of("slurm", "other")), (Some("0042"), None));
        for text in [
            "shop,\"R&D, north\"\r\n\r\nml,0042",
            "sep=;\r\nTenant;Cost Center;\r\nShop;R&D, north;\r\n;;\r\n ml ;0042;\r\n",
            "Teams in 2026\t\t\n\nOwner\tCost centre\tTENANT\nKim\tR&D, north\tshop\n\t0042\tml\n",
            "tenant,team\n# moved in May\nshop,\"R&D, north\"\nml,0042\nml,0042\nnew,\n",
        ] {
            assert_eq!(parse(text).as_ref(), Ok(&clean), "{text}");
        }
    }

    #[test]
    fn the_most_particular_row_decides() {
        let map = parse("kind,tenant,cost_centre\n,ana,A\nslurm,ana,B\nsystemd,,C\n").unwrap();
        assert_eq!([map.of("user", "ana"), map.of("slurm", "ana"), map.of("systemd", "x")], ["A", "B", "C"].map(Some));
    }

    #[test]
    fn a_doubtful_map_is_refused_with_the_line() {
        for (text, line, cause) in [
            ("tenant,cost_centre\r\na,X\r\n\r\na,Y\r\n", 4, "both `X` and `Y`"),
            ("tenant,team,owner\na,X,Kim\n", 2, "which column"),
            ("tenant,cost_centre\na,R&D, north\n", 2, "3 cells"),
            ("a,X\nb\n", 2, "expected a tenant"),
            ("a,\"X\nb,Y\n", 2, "quote"),
        ] {
            let error = parse(text).unwrap_err();
            assert!(error.origin.line == Some(line) && error.cause.contains(cause), "{error}");
        }
        assert!(parse("tenant,cost_centre\n").is_err());
    }
}
