//! A layout's text without its values. Names and labels seldom change, so they are encoded once and then only copied.

use std::collections::HashMap;
use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeLabel, EncodeLabelSet, LabelSetEncoder};

use super::{Format, Signals, encode_value, split_name, write};
use crate::snapshot::{Layout, Sample, Section};

/// HELP and TYPE.
const HEADING_LINES: usize = 2;

pub(super) struct Template {
    pub layout: Arc<Layout>,
    /// Each different piece of text. Most series share all of theirs with others, so these stay in the cache.
    pieces: Vec<Box<str>>,
    headings: Vec<u32>,
    /// For each series its name, its labels but the last, and the rest up to its value.
    lines: Vec<[u32; 3]>,
}

impl Template {
    pub fn new(layout: &Arc<Layout>, format: Format) -> Self {
        let mut cutter = Cutter { lines: Vec::with_capacity(layout.series_count()), ..Cutter::default() };
        let zeros = Section { layout: Arc::clone(layout), values: vec![0.0; layout.series_count()] };
        write(Zeros(zeros), format, &mut cutter);
        let mut pieces = vec![Box::default(); cutter.pieces.len()];
        cutter.pieces.into_iter().for_each(|(piece, index)| pieces[index as usize] = piece);
        Self { layout: Arc::clone(layout), pieces, headings: cutter.headings, lines: cutter.lines }
    }

    /// Appends the series of `signals` that have a finite value.
    pub fn fill(&self, mut values: &[f64], signals: Signals, body: &mut String) {
        let append = |pieces: &[u32], body: &mut String| {
            pieces.iter().for_each(|&index| body.push_str(&self.pieces[index as usize]));
        };
        let (mut lines, mut integers, mut floats) = (self.lines.as_slice(), itoa::Buffer::new(), dtoa::Buffer::new());
        for (family, heading) in self.layout.families().iter().zip(self.headings.chunks(HEADING_LINES)) {
            let values = values.split_off(..family.series_count()).unwrap_or_default();
            let lines = lines.split_off(..family.series_count()).unwrap_or_default();
            if signals.contains(family.signal) && values.iter().any(|value| value.is_finite()) {
                append(heading, body);
                for (line, &value) in lines.iter().zip(values).filter(|(_, value)| value.is_finite()) {
                    append(line, body);
                    body.push_str(match super::whole(value) {
                        Some(whole) => integers.format(whole),
                        None => floats.format_finite(value),
                    });
                    body.push('\n');
                }
            }
        }
    }
}

/// Cuts the library's text into pieces as it is written. They are only ever joined again, so no cut can be wrong.
#[derive(Default)]
struct Cutter {
    line: String,
    pieces: HashMap<Box<str>, u32>,
    headings: Vec<u32>,
    lines: Vec<[u32; 3]>,
}

impl Cutter {
    fn cut_line(&mut self) {
        let mut index_of = |piece: &str| {
            let next = self.pieces.len() as u32;
            self.pieces.get(piece).copied().unwrap_or_else(|| *self.pieces.entry(piece.into()).or_insert(next))
        };
        match self.line.strip_suffix("0\n").filter(|line| !line.starts_with('#')) {
            Some(series) => {
                let (name, labels) = series.split_at(series.find('{').unwrap_or(0));
                let (most, last) = labels.split_at(labels.rfind(',').unwrap_or(0));
                self.lines.push([name, most, last].map(index_of));
            }
            None => self.headings.push(index_of(&self.line)),
        }
        self.line.clear();
    }
}

impl fmt::Write for Cutter {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        for part in text.split_inclusive('\n') {
            self.line.push_str(part);
            if part.ends_with('\n') {
                self.cut_line();
            }
        }
        Ok(())
    }
}

#[derive(Debug)]
struct Zeros(Section);

impl Collector for Zeros {
    fn encode(&self, mut encoder: DescriptorEncoder<'_>) -> fmt::Result {
        for (family, samples) in self.0.families() {
            let (name, kind) = split_name(&family.name);
            // Help can quote a user's formula, and the library does not escape it for OpenMetrics.
            let help = family.help.replace(['\n', '\r', '\\', '"'], " ");
            let mut metric = encoder.encode_descriptor(name, &help, None, kind)?;
            for sample in samples {
                encode_value(&mut metric.encode_family(&Labels(sample))?, kind, sample.value)?;
            }
        }
        Ok(())
    }
}

struct Labels<'a>(Sample<'a>);

impl EncodeLabelSet for Labels<'_> {
    fn encode(&self, encoder: &mut LabelSetEncoder<'_>) -> fmt::Result {
        self.0.labels().try_for_each(|label| label.encode(encoder.encode_label()))
    }
}
