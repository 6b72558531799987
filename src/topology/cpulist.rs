//! The kernel's CPU lists, such as `0-3,8`.

use std::collections::BTreeSet;

use super::CpuId;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct CpuListError(String);

pub fn parse(_text: &str) -> Result<BTreeSet<CpuId>, CpuListError> {
    todo!()
}

/// The shortest list of `cpus`, which are in order.
pub fn format(_cpus: impl IntoIterator<Item = CpuId>) -> String {
    todo!()
}
