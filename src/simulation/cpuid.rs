//! The simulated processors' CPUID leaves.

use super::load::BASE_HERTZ;
use super::pmu::CHANNELS;
use super::spec::Scope;
use super::{Model, Spec};

/// EAX, EBX, ECX and EDX.
pub(super) fn leaf(spec: &Spec, cpu: u32, (leaf, subleaf): (u32, u32)) -> [u32; 4] {
    let is_intel = spec.model == Model::IceLake;
    let (vendor, brand) =
        if is_intel { ("GenuineIntel", "Simulated Ice Lake-SP") } else { ("AuthenticAMD", "Simulated Genoa") };
    let [ebx, edx, ecx, _] = words(vendor, 0);
    match (leaf, subleaf, is_intel) {
        (0, ..) => [if is_intel { 0x1B } else { 0x10 }, ebx, ecx, edx],
        // Family 6 model 0x6A with PERF_CAPABILITIES, or family 0x19 model 0x11. Both have the TSC and MSRs.
        (1, _, true) => [0x606A6, 0, 1 << 15, 0x30],
        (1, _, false) => [0xA1_0F11, 0, 0, 0x30],
        // APERF and MPERF, and on Intel the thermal sensors of core and package.
        (6, ..) => [if is_intel { 0x41 } else { 0 }, 0, 1, 0],
        // Version 5, with 8 general and 4 fixed counters of 48 bits, and without AnyThread.
        (0xA, _, true) => [0x0830_0805, 0, 0xF, 0x8604],
        (0xB, 0, _) => [1, spec.threads, 0x100, cpu],
        (0xB, 1, _) => [16, spec.cores * spec.threads, 0x201, cpu],
        (0x15, _, true) => [1, (BASE_HERTZ / 25e6) as u32, 25_000_000, 0],
        (0x16, _, true) => [(BASE_HERTZ / 1e6) as u32, 3300, 100, 0],
        (0x8000_0000, ..) => [if is_intel { 0x8000_0008 } else { 0x8000_0028 }, 0, 0, 0],
        // Topology extensions, and the core, Data Fabric and L3 counters.
        (0x8000_0001, _, false) => [0xA1_0F11, 0, 1 << 22 | 1 << 23 | 1 << 24 | 1 << 28, 0],
        (0x8000_0002..=0x8000_0004, ..) => words(brand, 16 * (leaf - 0x8000_0002) as usize),
        // An invariant TSC, and on AMD RAPL.
        (0x8000_0007, ..) => [0, 0, 0, 1 << 8 | u32::from(!is_intel) << 14],
        // IRPERF.
        (0x8000_0008, _, false) => [0, 1 << 1, 0, 0],
        (0x8000_001E, _, false) => [cpu, (spec.threads - 1) << 8, spec.index(Scope::Socket, cpu), 0],
        // PerfMonV2, the numbers of core, Data Fabric and memory controller counters, and the active controllers.
        (0x8000_0022, _, false) => [1, 6 | 16 << 10 | (4 * CHANNELS) << 16, (1 << CHANNELS) - 1, 0],
        _ => [0; 4],
    }
}

/// Sixteen bytes of `text` from `start`, padded with zeros.
fn words(text: &str, start: usize) -> [u32; 4] {
    let byte = |at| text.as_bytes().get(start + at).copied().unwrap_or(0);
    [0, 4, 8, 12].map(|at| u32::from_le_bytes([at, at + 1, at + 2, at + 3].map(byte)))
}
