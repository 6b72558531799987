//! `--selector`: label matchers in PromQL's syntax.
//!
//! Those on the target's labels go to the server. Those on the agent's own labels choose rows afterwards, because a
//! node's gaps and idle energy can only be judged from all of its tenants.

use std::fmt::Write;
use std::str::FromStr;

use regex_lite::Regex;

use super::series::{Labels, OWN_LABELS, Owner};

/// A name, an operator, and a value in either kind of quotes or in none.
const MATCHER: &str =
    r#"^\s*([A-Za-z_][\w.]*)\s*(=~|!~|!=|=)\s*(?:"((?:[^"\\]|\\.)*)"|'((?:[^'\\]|\\.)*)'|([^\s,"'{}=]+))\s*(?:,\s*|$)"#;

#[derive(Clone, Debug, Default)]
pub struct Selector {
    /// Each in PromQL.
    remote: Vec<String>,
    local: Vec<Matcher>,
}

#[derive(Clone, Debug)]
struct Matcher {
    label: String,
    pattern: Regex,
    negated: bool,
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let syntax = Regex::new(MATCHER).map_err(|error| error.to_string())?;
        let text = text.trim();
        let mut rest = text.strip_prefix('{').and_then(|inner| inner.strip_suffix('}')).unwrap_or(text).trim();
        let mut selector = Self::default();
        while !rest.is_empty() {
            let found = syntax.captures(rest).ok_or(format!("expected label=\"value\", and found `{rest}`"))?;
            let value = (3..=5).find_map(|group| found.get(group)).map_or("", |value| value.as_str());
            selector.add(&found[1], &found[2], &unescape(value))?;
            rest = &rest[found[0].len()..];
        }
        Ok(selector)
    }
}

impl Selector {
    fn add(&mut self, label: &str, operator: &str, value: &str) -> Result<(), String> {
        if matches!(label, "__name__" | "socket") {
            return Err(format!("a report cannot choose by `{label}`"));
        }
        if !OWN_LABELS.contains(&label) {
            self.remote.push(matcher(label, operator, value));
            return Ok(());
        }
        let pattern = if operator.ends_with('~') { value.to_owned() } else { regex_lite::escape(value) };
        let pattern = Regex::new(&format!("^(?s:{pattern})$")).map_err(|error| format!("`{value}`: {error}"))?;
        self.local.push(Matcher { label: label.to_owned(), pattern, negated: operator.starts_with('!') });
        Ok(())
    }

    /// Whether it uses labels that only workloads have.
    pub fn names_workloads(&self) -> bool {
        self.local.iter().any(|matcher| matches!(matcher.label.as_str(), "name" | "id"))
    }

    /// The series of `metric` on the chosen targets.
    pub(super) fn query(&self, metric: &str) -> String {
        format!("{metric}{{{}}}", self.remote.join(","))
    }

    pub(super) fn keeps(&self, owner: &Owner, domain: &str) -> bool {
        self.local.iter().all(|matcher| {
            let value = match matcher.label.as_str() {
                "kind" => &owner.kind,
                "tenant" => &owner.tenant,
                "name" => &owner.name,
                "id" => &owner.id,
                _ => domain,
            };
            matcher.pattern.is_match(value) != matcher.negated
        })
    }
}

/// The series of `metric` that have at least these labels.
pub(super) fn with_labels(metric: &str, labels: &Labels) -> String {
    Selector { remote: labels.iter().map(|(label, value)| matcher(label, "=", value)).collect(), local: Vec::new() }
        .query(metric)
}

fn matcher(label: &str, operator: &str, value: &str) -> String {
    let is_plain = label.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    format!("{}{operator}{}", if is_plain { label.to_owned() } else { quote(label) }, quote(value))
}

fn quote(text: &str) -> String {
    let mut quoted = String::from('"');
    for character in text.chars() {
        match character {
            '"' | '\\' => quoted.extend(['\\', character]),
            _ if character.is_control() => drop(write!(quoted, "\\u{:04x}", u32::from(character))),
            _ => quoted.push(character),
        }
    }
    quoted + "\""
}

/// A backslash before anything but a quote or a backslash stays, for the regular expression that it belongs to.
fn unescape(text: &str) -> String {
    text.split(r"\\").map(|part| part.replace("\\\"", "\"").replace("\\'", "'")).collect::<Vec<_>>().join("\\")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn query(text: &str) -> Result<String, String> {
        Ok(text.parse::<Selector>()?.query("m"))
    }

    #[test]
    fn braces_and_quotes_are_optional() {
        for text in [r#"{cluster="a", zone=~"b|c"}"#, "cluster='a',zone=~'b|c',", "cluster=a, zone =~ b|c"] {
            assert_eq!(query(text).unwrap(), r#"m{cluster="a",zone=~"b|c"}"#);
        }
    }

    #[test]
    fn a_value_stays_text() {
        assert_eq!(query(r#"a='x"} or up{b="\\'"#).unwrap(), r#"m{a="x\"} or up{b=\"\\"}"#);
        assert_eq!(with_labels("m", &[("a.b".into(), "x\n".into())].into()), r#"m{"a.b"="x\u000a"}"#);
        for text in [r#"a="b"} or up{c="d""#, "up", r#"a="b" c="d""#, "a==b", r#"tenant=~"(""#] {
            assert!(query(text).is_err(), "{text}");
        }
    }

    #[test]
    fn the_agents_own_labels_choose_rows() {
        let selector: Selector = r#"tenant=~"team-.", domain!="dram", job="x""#.parse().unwrap();
        let owner = |tenant: &str| Owner { tenant: tenant.into(), ..Owner::default() };
        assert_eq!(selector.query("m"), r#"m{job="x"}"#);
        assert!(selector.keeps(&owner("team-a"), "package"));
        assert!(!selector.keeps(&owner("team-a"), "dram") && !selector.keeps(&owner("team-ab"), "package"));
    }
}
