//! A core's counters, from CPUID and the table.

use super::leaves::{EXTENDED, Leaves, bit, bits};
use super::model::Core;
use super::{CoreDesign, CorePmu, amd};

const SLOTS_COUNTER: u32 = 3;

fn lowest(count: u32) -> u32 {
    1u32.checked_shl(count).map_or(u32::MAX, |next| next - 1)
}

/// Whose answers a set of leaves holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Witness {
    /// A core of a processor that has only one kind.
    Uniform,
    /// A hybrid's core of the kind in question.
    SameKind,
    /// A hybrid's core of another kind.
    OtherKind,
}

/// The general and fixed counters in leaf 0x23, which describes the very core that answers.
fn own_counters(leaves: &Leaves) -> Option<(u32, u32)> {
    let has_leaf = leaves.get(7, 0)[0] >= 1 && bit(leaves.get(7, 1)[0], 8);
    let [general, fixed, ..] = leaves.get(0x23, 1);
    (has_leaf && bit(leaves.get(0x23, 0)[0], 1)).then_some((general, fixed))
}

/// The counters in leaf 0xA, which on a hybrid are those that all its cores have.
fn common_counters(leaves: &Leaves) -> (u32, u32) {
    let [eax, _, ecx, edx] = leaves.get(0xA, 0);
    let fixed = match bits(eax, 7, 0) {
        0..2 => 0,
        2..5 => lowest(bits(edx, 4, 0)),
        _ => lowest(bits(edx, 4, 0)) | ecx,
    };
    (lowest(bits(eax, 15, 8)), fixed)
}

/// The general counters that must not be programmed through MSRs.
fn hazards(leaves: &Leaves, core: &Core, version: u8) -> u32 {
    // PMC3 counts only while every TSX transaction is made to abort, unless microcode aborts them anyway.
    let features = leaves.get(7, 0)[3];
    let force_abort = core.design == CoreDesign::Skylake && bit(features, 13) && !bit(features, 11);
    // Addresses for counters past the eighth are confirmed only from version 6.
    let unaddressed = if version < 6 { !0xFF } else { 0 };
    u32::from(force_abort) << 3 | unaddressed
}

pub(super) fn intel(leaves: &Leaves, witness: Witness, core: &Core, smt: bool) -> CorePmu {
    let [eax, ebx, _, edx] = leaves.get(0xA, 0);
    let version = bits(eax, 7, 0) as u8;
    if version == 0 {
        return CorePmu::default();
    }
    let own = own_counters(leaves).filter(|_| witness != Witness::OtherKind);
    let announced = own.unwrap_or_else(|| common_counters(leaves));
    // Alder Lake's performance cores have counters that no leaf shows, and which perf uses.
    let understated = own.is_none() && witness != Witness::Uniform && core.design != CoreDesign::Unknown;
    let (general, fixed) = if understated { (core.general, core.fixed) } else { announced };
    CorePmu {
        version,
        general,
        fixed,
        programmable_general: general & announced.0 & !hazards(leaves, core, version),
        programmable_fixed: fixed & announced.1,
        general_width: bits(eax, 23, 16) as u8,
        fixed_width: if fixed == 0 { 0 } else { bits(edx, 12, 5) as u8 },
        architectural_events: !ebx & lowest(bits(eax, 31, 24)),
        topdown_metrics: if bit(fixed, SLOTS_COUNTER) { core.topdown_metrics } else { 0 },
        any_thread: core.any_thread && version >= 3 && !bit(edx, 15),
        leaks_to_sibling: core.leaks_to_sibling && smt,
    }
}

pub(super) fn amd(leaves: &Leaves, family: u32) -> CorePmu {
    if !bit(leaves.get(EXTENDED + 1, 0)[2], 23) {
        return CorePmu::default();
    }
    let (version, count) = amd::perfmon_v2(leaves).map_or((1, 6), |(counts, _)| (2, bits(counts, 3, 0)));
    let general = lowest(count);
    CorePmu {
        version,
        general,
        // Before Zen most events are tied to certain counters, which only perf knows.
        programmable_general: if family >= amd::FIRST_FAMILY { general } else { 0 },
        general_width: 48,
        ..CorePmu::default()
    }
}
