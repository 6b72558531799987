//! One CPU's answers to CPUID.

use std::collections::BTreeMap;

use super::{Signature, Vendor};

pub(super) const EXTENDED: u32 = 0x8000_0000;

/// EAX, EBX, ECX and EDX by leaf and subleaf. With none, it stands for a processor that has no CPUID.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Leaves(BTreeMap<(u32, u32), [u32; 4]>);

impl FromIterator<((u32, u32), [u32; 4])> for Leaves {
    fn from_iter<I: IntoIterator<Item = ((u32, u32), [u32; 4])>>(answers: I) -> Self {
        Self(answers.into_iter().collect())
    }
}

/// Bits `high` down to `low`, as the manuals write them.
pub(super) fn bits(value: u32, high: u32, low: u32) -> u32 {
    (value >> low) & (u32::MAX >> (31 - (high - low)))
}

pub(super) fn bit(value: u32, index: u32) -> bool {
    bits(value, index, index) == 1
}

impl Leaves {
    /// The leaves that describe the processor, which any one CPU can answer.
    pub const OF_PROCESSOR: &[(u32, u32)] = &[
        (0, 0),
        (1, 0),
        (6, 0),
        (7, 0),
        (7, 1),
        (0xA, 0),
        (0x15, 0),
        (0x16, 0),
        (0x1A, 0),
        (0x23, 0),
        (0x23, 1),
        (EXTENDED, 0),
        (EXTENDED + 1, 0),
        (EXTENDED + 2, 0),
        (EXTENDED + 3, 0),
        (EXTENDED + 4, 0),
        (EXTENDED + 7, 0),
        (EXTENDED + 8, 0),
        (EXTENDED + 0x1E, 0),
        (EXTENDED + 0x22, 0),
    ];

    /// The leaves that tell a hybrid's cores apart.
    pub const OF_CORE: &[(u32, u32)] = &[(0, 0), (7, 0), (7, 1), (0xA, 0), (0x1A, 0), (0x23, 0), (0x23, 1)];

    /// The leaves that give a CPU's AMD node.
    pub const OF_NODE: &[(u32, u32)] = &[(EXTENDED, 0), (EXTENDED + 0x1E, 0)];

    /// Zeros past the highest leaf, where Intel's processors would repeat that leaf's answer.
    pub(super) fn get(&self, leaf: u32, subleaf: u32) -> [u32; 4] {
        let recorded = |leaf, subleaf| self.0.get(&(leaf, subleaf)).copied().unwrap_or_default();
        if leaf <= recorded(leaf & EXTENDED, 0)[0] { recorded(leaf, subleaf) } else { [0; 4] }
    }

    pub(super) fn signature(&self) -> Signature {
        let [_, ebx, ecx, edx] = self.get(0, 0);
        let eax = self.get(1, 0)[0];
        let family = bits(eax, 11, 8);
        Signature {
            vendor: Vendor::named(&text([ebx, edx, ecx])).unwrap_or(Vendor::Other),
            family: if family == 0xF { family + bits(eax, 27, 20) } else { family },
            model: bits(eax, 19, 16) << 4 | bits(eax, 7, 4),
            stepping: bits(eax, 3, 0),
        }
    }

    pub(super) fn brand(&self) -> String {
        text((2..=4).flat_map(|part| self.get(EXTENDED + part, 0)))
    }

    pub(super) fn guest(&self) -> bool {
        bit(self.get(1, 0)[2], 31)
    }

    /// Whether an Intel processor says that it has more than one kind of core.
    pub fn hybrid(&self) -> bool {
        self.signature().vendor == Vendor::Intel && bit(self.get(7, 0)[3], 15)
    }

    /// The kind of core in the top byte, and its generation below.
    pub(super) fn native_id(&self) -> u32 {
        self.get(0x1A, 0)[0]
    }

    pub(super) fn amd_node(&self) -> u32 {
        bits(self.get(EXTENDED + 0x1E, 0)[2], 7, 0)
    }

    pub fn amd_nodes_per_socket(&self) -> u32 {
        bits(self.get(EXTENDED + 0x1E, 0)[2], 10, 8) + 1
    }
}

fn text(registers: impl IntoIterator<Item = u32>) -> String {
    let bytes: Vec<u8> = registers.into_iter().flat_map(u32::to_le_bytes).take_while(|&byte| byte != 0).collect();
    String::from_utf8_lossy(&bytes).trim().to_owned()
}
