//! A layout's text without its values. Names and labels seldom change, so they are encoded once and then only copied.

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
    /// For each family its heading, and then each series up to its value.
    text: String,
    /// Where each of those pieces starts, and the last ends.
    bounds: Vec<usize>,
}

impl Template {
    pub fn new(layout: &Arc<Layout>, format: Format) -> Self {
        let mut zeros = String::new();
        write(
            Zeros(Section { layout: Arc::clone(layout), values: vec![0.0; layout.series_count()] }),
            format,
            &mut zeros,
        );
        let (mut lines, mut text) = (zeros.split_inclusive('\n'), String::with_capacity(zeros.len()));
        let mut bounds = Vec::with_capacity(1 + layout.families().len() + layout.series_count());
        bounds.push(0);
        for family in layout.families() {
            text.extend(lines.by_ref().take(HEADING_LINES));
            bounds.push(text.len());
            for _ in 0..family.series_count() {
                text.extend(lines.next().and_then(|line| line.strip_suffix("0\n")));
                bounds.push(text.len());
            }
        }
        Self { layout: Arc::clone(layout), text, bounds }
    }

    /// Appends the series of `signals` that have a finite value.
    pub fn fill(&self, mut values: &[f64], signals: Signals, body: &mut String) {
        let piece = |index: usize| &self.text[self.bounds[index]..self.bounds[index + 1]];
        let (mut heading, mut integers, mut floats) = (0, itoa::Buffer::new(), dtoa::Buffer::new());
        for family in self.layout.families() {
            let own = values.split_off(..family.series_count()).unwrap_or_default();
            if signals.contains(family.signal) && own.iter().any(|value| value.is_finite()) {
                body.push_str(piece(heading));
                for (index, &value) in own.iter().enumerate().filter(|(_, value)| value.is_finite()) {
                    body.push_str(piece(heading + 1 + index));
                    body.push_str(match super::whole(value) {
                        Some(whole) => integers.format(whole),
                        None => floats.format_finite(value),
                    });
                    body.push('\n');
                }
            }
            heading += 1 + family.series_count();
        }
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
