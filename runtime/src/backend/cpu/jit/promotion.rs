//! Scalar promotion: the arrays of one element that a loop uses most are kept in machine registers.
//!
//! A counter or a carry would otherwise wait, in each iteration, for its store to reach its load.

use super::access::{Linear, locate_array};
use super::emitter::Emitter;
use super::host::Location;
use super::lanes::scalar_type;
use super::profit::is_worth_inlining;
use crate::DType;
use cranelift_codegen::ir::{InstBuilder, MemFlags, Value};
use cranelift_frontend::Variable;
use minxla_compiler::cpu::{Kernel, Opcode, Stage};
use minxla_compiler::plan::{Launch, Step};
use minxla_toolchain::CompactSort;
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// More would only be spilled.
const MAX_PROMOTED: usize = 16;
/// A use within a loop counts as this many outside it.
const LOOP_WEIGHT: usize = 8;

/// An array of one element that is in a variable, and whose memory is out of date.
#[derive(Clone, Copy)]
pub(super) struct Promoted {
    location: Location,
    dtype: DType,
    pub variable: Variable,
}

/// How the inlined sweeps use some bytes of memory.
struct Usage {
    dtype: DType,
    weight: usize,
    is_written: bool,
    /// Whether it is one element, and no store to it can be masked off.
    is_scalar: bool,
}

/// The usage of each array, by its start and its bytes. Arrays of the arena may overlap.
type Usages = BTreeMap<(Location, usize), Usage>;

impl Emitter<'_> {
    /// Chooses the scalars of `step` to promote, and loads them.
    pub fn promote_scalars(&mut self, step: &Step, kernels: &[Kernel]) {
        let mut usages = Usages::new();
        self.count_usages(std::slice::from_ref(step), kernels, 1, &mut usages);
        let overlaps = |&(a, a_bytes): &(Location, usize), &(b, b_bytes): &(Location, usize)| {
            a.operand == b.operand && a.offset < b.offset + b_bytes && b.offset < a.offset + a_bytes
        };
        let mut candidates =
            Vec::from_iter(usages.iter().filter(|(_, it)| it.is_scalar && it.is_written));
        candidates.order_by_key(|(_, usage)| Reverse(usage.weight));
        let alone = candidates
            .into_iter()
            .filter(|&(own, _)| usages.keys().all(|other| other == own || !overlaps(own, other)));
        for (&(location, _), &Usage { dtype, .. }) in alone.take(MAX_PROMOTED) {
            let variable = self.b.declare_var(scalar_type(dtype));
            self.promoted.push(Promoted { location, dtype, variable });
        }
        self.load_promoted();
    }

    fn count_usages(
        &mut self,
        steps: &[Step],
        kernels: &[Kernel],
        weight: usize,
        usages: &mut Usages,
    ) {
        let in_loop = weight.saturating_mul(LOOP_WEIGHT);
        for step in steps {
            match step {
                Step::Launch(launch) => {
                    self.count_launch(launch, &kernels[launch.kernel], weight, usages)
                }
                Step::Repeat { body, .. } => self.count_usages(body, kernels, in_loop, usages),
                Step::While { test, body, .. } => {
                    self.count_usages(test, kernels, in_loop, usages);
                    self.count_usages(body, kernels, in_loop, usages);
                }
                Step::Host(_) => unreachable!("the host steers a step that calls it"),
                Step::Case { branches, .. } => {
                    for branch in branches {
                        self.count_usages(branch, kernels, weight, usages);
                    }
                }
            }
        }
    }

    fn count_launch(
        &mut self,
        launch: &Launch,
        kernel: &Kernel,
        weight: usize,
        usages: &mut Usages,
    ) {
        let operands = Vec::from_iter(launch.operands.iter().map(|&place| self.locate(place)));
        let instructions = kernel.stages.iter().flat_map(|stage| match stage {
            Stage::Sweep(sweep) if is_worth_inlining(sweep) => &sweep.instructions[..],
            _ => &[],
        });
        for opcode in instructions.map(|instruction| &instruction.opcode) {
            let (Opcode::Load { memory, address } | Opcode::Store { memory, address, .. }) = opcode
            else {
                continue;
            };
            let key = (locate_array(*memory, &operands), memory.len * memory.dtype.bytes());
            let unused =
                Usage { dtype: memory.dtype, weight: 0, is_written: false, is_scalar: true };
            let usage = usages.entry(key).or_insert(unused);
            usage.weight = usage.weight.saturating_add(weight);
            usage.is_written |= opcode.is_store();
            usage.is_scalar &= memory.len == 1 && (address.is_in_bounds || !opcode.is_store());
        }
    }

    /// The scalar of `dtype` at `location`, if that is promoted.
    pub fn promoted_at(&self, location: Location, dtype: DType) -> Option<Promoted> {
        let is_there =
            |it: &&Promoted| it.location == location && it.dtype.bytes() == dtype.bytes();
        self.promoted.iter().find(is_there).copied()
    }

    pub fn assign(&mut self, promoted: Promoted, value: Value) {
        let value = self.reinterpret(value, scalar_type(promoted.dtype));
        self.b.def_var(promoted.variable, value);
    }

    /// Brings the variables up to date, after other code may have written memory.
    pub fn load_promoted(&mut self) {
        for Promoted { location, dtype, variable } in self.promoted.clone() {
            let pointer = self.pointer(location, Linear::default());
            let value = self.b.ins().load(
                scalar_type(dtype),
                MemFlags::trusted(),
                pointer.base,
                pointer.offset,
            );
            self.b.def_var(variable, value);
        }
    }

    /// Brings memory up to date, before other code reads it.
    pub fn store_promoted(&mut self) {
        for Promoted { location, variable, .. } in self.promoted.clone() {
            let pointer = self.pointer(location, Linear::default());
            let value = self.b.use_var(variable);
            self.b.ins().store(MemFlags::trusted(), value, pointer.base, pointer.offset);
        }
    }
}
