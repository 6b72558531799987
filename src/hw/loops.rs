//! Loops whose every instruction is known, to hold the counters against.

#![allow(unsafe_code)]

use std::num::NonZeroU64;

/// A loop, and what one iteration retires.
#[derive(Clone, Copy, Debug)]
pub struct Loop {
    pub name: &'static str,
    pub run: fn(iterations: NonZeroU64),
    pub instructions: u32,
    pub branches: u32,
    /// All in double precision, scalar and packed.
    pub flops: u32,
}

#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
pub const LOOPS: &[Loop] = &[
    Loop { name: "integer", run: code::integer, instructions: 10, branches: 2, flops: 0 },
    Loop { name: "floating-point", run: code::floating, instructions: 7, branches: 1, flops: 8 },
];

#[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
pub const LOOPS: &[Loop] = &[];

#[cfg(target_arch = "x86_64")]
mod code {
    use std::arch::asm;
    use std::num::NonZeroU64;

    pub fn integer(iterations: NonZeroU64) {
        // SAFETY: it touches only the registers that it names.
        unsafe {
            asm!(
                "2:",
                ".rept 4", "add {a}, {n}", ".endr",
                "jmp 3f",
                "3:",
                ".rept 3", "add {b}, {n}", ".endr",
                "dec {n}",
                "jnz 2b",
                n = inout(reg) iterations.get() => _, a = inout(reg) 0u64 => _, b = inout(reg) 0u64 => _,
                options(nomem, nostack),
            );
        }
    }

    pub fn floating(iterations: NonZeroU64) {
        // SAFETY: it touches only the registers that it names, and every x86-64 processor has SSE2.
        unsafe {
            asm!(
                "unpcklpd {one}, {one}",
                "movapd {c}, {one}", "movapd {d}, {one}", "movapd {e}, {one}",
                "2:",
                "addsd {a}, {one}", "addsd {b}, {one}",
                "mulpd {c}, {one}", "mulpd {d}, {one}", "mulpd {e}, {one}",
                "dec {n}",
                "jnz 2b",
                n = inout(reg) iterations.get() => _, one = inout(xmm_reg) 1f64 => _,
                a = inout(xmm_reg) 1f64 => _, b = inout(xmm_reg) 1f64 => _,
                c = out(xmm_reg) _, d = out(xmm_reg) _, e = out(xmm_reg) _,
                options(nomem, nostack),
            );
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod code {
    use std::arch::asm;
    use std::num::NonZeroU64;

    pub fn integer(iterations: NonZeroU64) {
        // SAFETY: it touches only the registers that it names.
        unsafe {
            asm!(
                "2:",
                ".rept 4", "add {a}, {a}, {n}", ".endr",
                "b 3f",
                "3:",
                ".rept 3", "add {b}, {b}, {n}", ".endr",
                "subs {n}, {n}, #1",
                "b.ne 2b",
                n = inout(reg) iterations.get() => _, a = inout(reg) 0u64 => _, b = inout(reg) 0u64 => _,
                options(nomem, nostack),
            );
        }
    }

    pub fn floating(iterations: NonZeroU64) {
        // SAFETY: it touches only the registers that it names, and Linux on aarch64 requires NEON.
        unsafe {
            asm!(
                "fmov v0.2d, #1.0",
                "fmov d1, d0", "fmov d2, d0", "mov v3.16b, v0.16b", "mov v4.16b, v0.16b", "mov v5.16b, v0.16b",
                "2:",
                "fadd d1, d1, d0", "fadd d2, d2, d0",
                "fmul v3.2d, v3.2d, v0.2d", "fmul v4.2d, v4.2d, v0.2d", "fmul v5.2d, v5.2d, v0.2d",
                "subs {n}, {n}, #1",
                "b.ne 2b",
                n = inout(reg) iterations.get() => _,
                out("v0") _, out("v1") _, out("v2") _, out("v3") _, out("v4") _, out("v5") _,
                options(nomem, nostack),
            );
        }
    }
}

#[cfg(all(test, target_arch = "x86_64"))]
mod tests {
    use std::arch::asm;
    use std::ffi::{c_int, c_void};
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, Signal, sigaction};

    use super::*;

    /// Instructions, branches and floating-point operations.
    static STEPPED: [AtomicU32; 3] = [const { AtomicU32::new(0) }; 3];

    extern "C" fn count_next(_: c_int, _: *mut libc::siginfo_t, context: *mut c_void) {
        // SAFETY: the kernel passes a context, whose instruction pointer has more code after it.
        let code = unsafe {
            let next = (*context.cast::<libc::ucontext_t>()).uc_mcontext.gregs[libc::REG_RIP as usize];
            (next as *const [u8; 4]).read_unaligned()
        };
        let counts = match code {
            // jmp and jnz; addsd; mulpd. The last two may have a REX prefix.
            [0xEB | 0x75, ..] => [1, 1, 0],
            [0xF2, 0x0F, 0x58, _] | [0xF2, _, 0x0F, 0x58] => [1, 0, 1],
            [0x66, 0x0F, 0x59, _] | [0x66, _, 0x0F, 0x59] => [1, 0, 2],
            _ => [1, 0, 0],
        };
        for (total, count) in STEPPED.iter().zip(counts) {
            total.fetch_add(count, Relaxed);
        }
    }

    /// With the trap flag set, the processor stops after every instruction.
    fn stepped(known: &Loop, iterations: u64) -> [u32; 3] {
        let iterations = NonZeroU64::new(iterations).unwrap();
        // SAFETY: the stack ends as it began, and SIGTRAP has a handler.
        unsafe {
            asm!("pushfq", "or qword ptr [rsp], 0x100", "popfq");
            (known.run)(iterations);
            asm!("pushfq", "and qword ptr [rsp], ~0x100", "popfq");
        }
        STEPPED.each_ref().map(|total| total.swap(0, Relaxed))
    }

    #[test]
    #[ignore = "needs a processor that single-steps, which emulators may not"]
    fn each_iteration_retires_what_is_claimed() {
        let action = SigAction::new(SigHandler::SigAction(count_next), SaFlags::empty(), SigSet::empty());
        // SAFETY: the handler touches only atomics.
        unsafe { sigaction(Signal::SIGTRAP, &action) }.unwrap();
        for known in LOOPS {
            let (short, long) = (stepped(known, 1), stepped(known, 101));
            let claimed = [known.instructions, known.branches, known.flops].map(|count| 100 * count);
            assert_eq!([0, 1, 2].map(|kind| long[kind] - short[kind]), claimed, "{}", known.name);
        }
    }
}
