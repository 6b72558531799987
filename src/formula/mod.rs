//! Arithmetic over named inputs.

/// A parsed formula whose names have been bound to inputs of type `I`.
#[derive(Clone, Debug, PartialEq)]
pub struct Formula<I> {
    text: String,
    inputs: Vec<I>,
}

/// It is displayed as the cause, the formula, and a caret under the column.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{cause}")]
pub struct FormulaError {
    pub column: usize,
    pub cause: String,
}

impl<I: Clone + PartialEq> Formula<I> {
    /// `bind` gives the input for a name, or the reason why there is none.
    pub fn parse(_text: &str, _bind: impl FnMut(&str) -> Result<I, String>) -> Result<Self, FormulaError> {
        todo!()
    }

    pub fn text(&self) -> &str {
        &self.text
    }

    /// Each input once.
    pub fn inputs(&self) -> &[I] {
        &self.inputs
    }

    /// The value given those of [`inputs`](Self::inputs), in order. `None` if a divisor is zero or it is not finite.
    pub fn evaluate(&self, _inputs: &[f64]) -> Option<f64> {
        todo!()
    }
}
