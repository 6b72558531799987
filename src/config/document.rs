//! A TOML document whose every value knows its key and its line.

use std::fmt::Display;
use std::ops::RangeInclusive;

use toml::Spanned;
use toml::de::DeValue;

use crate::input::{InputError, Located, Origin};

pub(super) struct Document<'a> {
    root: Spanned<DeValue<'a>>,
    origin: Origin,
    /// The offset of each line's end.
    newlines: Vec<usize>,
}

impl<'a> Document<'a> {
    pub fn parse(text: &'a str, origin: Origin) -> Result<Self, InputError> {
        let newlines: Vec<_> = text.match_indices('\n').map(|(offset, _)| offset).collect();
        let table = toml::de::DeTable::parse(text).map_err(|error| {
            let line = crate::input::line_of(text, error.span().map_or(0, |span| span.start));
            origin.at_line(line).error(format_args!("this is not valid TOML: {}", error.message()))
        })?;
        Ok(Self { root: Spanned::new(0..0, DeValue::Table(table.into_inner())), origin, newlines })
    }

    pub fn root(&self) -> Node<'_> {
        Node { document: self, key: "", value: &self.root }
    }
}

/// A value, under its own key or that of its list.
#[derive(Clone, Copy)]
pub(super) struct Node<'a> {
    document: &'a Document<'a>,
    pub key: &'a str,
    value: &'a Spanned<DeValue<'a>>,
}

impl<'a> Node<'a> {
    pub fn locate<T>(self, value: T) -> Located<T> {
        let line = 1 + self.document.newlines.partition_point(|&end| end < self.value.span().start);
        Located { value, origin: self.document.origin.at_line(line) }
    }

    /// An error that does not name the key.
    pub fn refuse(self, cause: impl Display) -> InputError {
        self.locate(()).origin.error(cause)
    }

    pub fn error(self, cause: impl Display) -> InputError {
        self.refuse(format_args!("{}: {cause}", self.key))
    }

    fn expected(self, what: &str) -> InputError {
        self.error(format_args!("expected {what}, found {}", self.value.get_ref().type_str()))
    }

    /// A table's values in the file's order. Keys match in any letter case, so no two may differ only in that.
    pub fn entries(self) -> Result<Vec<Self>, InputError> {
        let table = self.value.get_ref().as_table().ok_or_else(|| self.expected("a table"))?;
        let mut entries: Vec<_> = table.iter().map(|(key, value)| Self { key: key.get_ref(), value, ..self }).collect();
        entries.sort_by_key(|entry| entry.value.span().start);
        let mut seen = std::collections::HashSet::new();
        match entries.iter().find(|entry| !seen.insert(entry.key.to_ascii_lowercase())) {
            Some(second) => Err(second.error("given twice, in different letter case")),
            None => Ok(entries),
        }
    }

    /// A list's items. One string stands for a list of itself.
    pub fn items(self) -> Result<Vec<Self>, InputError> {
        match self.value.get_ref() {
            DeValue::Array(items) => Ok(items.iter().map(|value| Self { value, ..self }).collect()),
            DeValue::String(_) => Ok(vec![self]),
            _ => Err(self.expected("a list of strings")),
        }
    }

    pub fn text(self) -> Result<&'a str, InputError> {
        self.value.get_ref().as_str().ok_or_else(|| self.expected("a string in quotes"))
    }

    pub fn located_text(self) -> Result<Located<String>, InputError> {
        Ok(self.locate(self.text()?.to_owned()))
    }

    pub fn parse<T>(self, parser: impl FnOnce(&str) -> Result<T, String>) -> Result<T, InputError> {
        parser(self.text()?).map_err(|cause| self.error(cause))
    }

    pub fn boolean(self) -> Result<bool, InputError> {
        self.value.get_ref().as_bool().ok_or_else(|| self.expected("true or false"))
    }

    pub fn number(self, range: RangeInclusive<f64>) -> Result<f64, InputError> {
        let number = match self.value.get_ref() {
            DeValue::Integer(whole) => i64::from_str_radix(whole.as_str(), whole.radix()).ok().map(|n| n as f64),
            DeValue::Float(float) => float.as_str().parse().ok(),
            _ => return Err(self.expected("a number")),
        };
        number
            .filter(|number| range.contains(number))
            .ok_or_else(|| self.error(format_args!("must be from {} to {}", range.start(), range.end())))
    }

    pub fn count(self, range: RangeInclusive<u32>) -> Result<u32, InputError> {
        if !self.value.get_ref().is_integer() {
            return Err(self.expected("a whole number"));
        }
        Ok(self.number(f64::from(*range.start())..=f64::from(*range.end()))? as u32)
    }
}
