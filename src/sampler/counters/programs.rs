//! A program for each combination of core class and free counters that occurs.

use std::collections::HashMap;
use std::sync::Arc;

use super::block::ones;
use super::lane::Free;
use super::post::{Post, Way};
use super::program::Program;
use crate::events::{Event, Unit};
use crate::fold::Table;
use crate::groups::{Group, Term, builtin};
use crate::platform::Platform;
use crate::schedule::Bank;

/// Which of `cycles` and `instructions` a CPU has a free-running register for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FreeRunning {
    pub cycles: bool,
    pub instructions: bool,
}

#[derive(Default)]
pub struct Programs {
    /// The groups of each class.
    pub classes: Vec<Vec<Group>>,
    reserved: u8,
    /// By class, bank, and the counter to which leaking events are confined.
    known: HashMap<(usize, Bank, Option<u8>), Arc<Program>>,
}

fn leaks(term: &Term) -> bool {
    matches!(term, Term::Event(event) if event.unit == Unit::Core && (0xD0..=0xD3).contains(&(event.config & 0xFF)))
}

impl Programs {
    pub fn new(classes: Vec<Vec<Group>>, reserved: u8) -> Self {
        Self { classes, reserved, known: HashMap::new() }
    }

    pub fn get(
        &mut self,
        platform: &Platform,
        post: &Post,
        way: &Way,
        free: Free,
        running: FreeRunning,
        table: &mut Table,
    ) -> Arc<Program> {
        let (vendor, pmu, groups) =
            (platform.signature.vendor, &platform.classes[post.class].pmu, &self.classes[post.class]);
        let Free { mut general, fixed, topdown_metrics, extra_registers } = free;
        let all = match way {
            Way::Perf(_, free) => free.general,
            Way::Msr(.., blocks) => blocks[0].general,
        };
        if post.unit == Unit::Core {
            ones(all).rev().take(self.reserved.into()).for_each(|counter| general &= !(1 << counter));
        }
        // These events corrupt the sibling's counter of the same number, which perf knows and the registers do not.
        // So each thread keeps them on one counter, which its sibling leaves empty.
        let mut terms = groups.iter().flat_map(|group| &group.quantities).flat_map(|quantity| &quantity.terms);
        let exposed = pmu.leaks_to_sibling && matches!(way, Way::Msr(..)) && post.seat.siblings > 1;
        let confined = (exposed && terms.any(|(_, term)| leaks(term))).then_some(post.sibling as u8 % 2);
        general &= confined.map_or(u32::MAX, |counter| !(0b10 >> counter));
        let bank = Bank {
            unit: post.unit,
            general,
            fixed,
            topdown_metrics,
            extra_registers,
            cycles: (!running.cycles).then(|| Event::cycles(vendor)),
            instructions: (!running.instructions).then(|| Event::instructions(vendor)),
        };
        let compile = || {
            let mut groups = groups.clone();
            if topdown_metrics == 0 {
                builtin::do_without_perf_metrics(&mut groups, platform, &platform.classes[post.class]);
            }
            for (_, term) in groups.iter_mut().flat_map(|group| &mut group.quantities).flat_map(|it| &mut it.terms) {
                if let (true, Some(counter), Term::Event(event)) = (leaks(term), confined, term) {
                    event.general &= 1 << counter;
                }
            }
            Arc::new(Program::new(&groups, &bank, table))
        };
        Arc::clone(self.known.entry((post.class, bank, confined)).or_insert_with(compile))
    }
}
