//! Compiles the steps of a plan: its loops, branches and launches.

use super::access::Linear;
use super::emitter::{Emitter, POLL_INTERVAL};
use super::host::{self, StageCall};
use super::lanes::Lanes;
use super::profit::{is_worth_inlining, unfused_len};
use crate::DType;
use crate::backend::cpu::LoadedKernel;
use cranelift_codegen::ir::condcodes::IntCC;
use cranelift_codegen::ir::{InstBuilder, Value, types};
use cranelift_frontend::Switch;
use minxla_compiler::cpu::{Kernel, Stage};
use minxla_compiler::plan::{Launch, Place, Step};

/// Bounds the time that compiling takes. The stages past it are interpreted.
const MAX_INLINED_INSTRUCTIONS: usize = 1 << 15;

/// The fuel that an iteration takes even if it does nothing.
const ITERATION_COST: usize = 16;

/// The kernels of a plan, in both their forms.
#[derive(Clone, Copy)]
pub(super) struct Kernels<'a> {
    /// For the stages that are inlined.
    pub planned: &'a [Kernel],
    /// For those that are called.
    pub loaded: &'a [LoadedKernel],
}

impl Emitter<'_> {
    pub fn steps(&mut self, steps: &[Step], kernels: Kernels) {
        for step in steps {
            match step {
                Step::Launch(launch) => self.launch(launch, kernels),
                Step::Repeat { count: 0, .. } => {}
                Step::Repeat { count, body } => self.counted_loop(*count, |e, _| {
                    e.steps(body, kernels);
                    e.poll();
                }),
                Step::While { test, flag, body } => {
                    let header = self.b.create_block();
                    let after = self.b.create_block();
                    self.continue_in(header);
                    self.steps(test, kernels);
                    let flag = self.read(*flag, DType::Bool);
                    let has_ended = self.b.ins().icmp_imm(IntCC::Equal, flag, 0);
                    self.branch_if(has_ended, after);
                    self.steps(body, kernels);
                    self.poll();
                    self.b.ins().jump(header, &[]);
                    self.b.switch_to_block(after);
                }
                Step::Case { index, branches } => self.case(*index, branches, kernels),
                Step::Host(_) => unreachable!("the host steers a step that calls it"),
            }
        }
    }

    fn case(&mut self, index: Place, branches: &[Vec<Step>], kernels: Kernels) {
        let blocks = Vec::from_iter(branches.iter().map(|_| self.b.create_block()));
        let after = self.b.create_block();
        // An index that is out of range means the last branch.
        let last = blocks.len() - 1;
        let mut switch = Switch::new();
        for (number, &block) in blocks[..last].iter().enumerate() {
            switch.set_entry(number as u128, block);
        }
        let index = self.read(index, DType::I32);
        switch.emit(&mut self.b, index, blocks[last]);

        for (branch, block) in branches.iter().zip(blocks) {
            self.b.switch_to_block(block);
            self.steps(branch, kernels);
            self.b.ins().jump(after, &[]);
        }
        self.b.switch_to_block(after);
    }

    fn launch(&mut self, launch: &Launch, kernels: Kernels) {
        let operands = Vec::from_iter(launch.operands.iter().map(|&place| self.locate(place)));
        let planned = &kernels.planned[launch.kernel].stages;
        let loaded = &kernels.loaded[launch.kernel].stages;
        for (stage, loaded) in planned.iter().zip(loaded) {
            if let Stage::Sweep(sweep) = stage
                && is_worth_inlining(sweep)
                && self.inlined + unfused_len(sweep) <= MAX_INLINED_INSTRUCTIONS
            {
                self.inlined += unfused_len(sweep);
                self.sweep(sweep, &operands);
                self.spend_fuel(stage.cost());
                continue;
            }
            let number = self.linkage.stages.len();
            self.linkage
                .stages
                .push(StageCall { stage: loaded.clone(), operands: operands.clone() });
            self.store_promoted();
            let must_stop = self.call_host(host::call_stage, [number, 0]);
            self.return_if(must_stop);
            self.load_promoted();
        }
    }

    /// The scalar at `place`.
    fn read(&mut self, place: Place, dtype: DType) -> Value {
        let location = self.locate(place);
        let scalar = match self.promoted_at(location, dtype) {
            Some(promoted) => Lanes::Uniform(self.b.use_var(promoted.variable)),
            None => {
                let pointer = self.pointer(location, Linear::default());
                self.load_contiguous(pointer, dtype, 1)
            }
        };
        self.scalars(&scalar, dtype, 1)[0]
    }

    fn spend_fuel(&mut self, cost: usize) -> Value {
        let fuel = self.b.use_var(self.fuel);
        let fuel = self.b.ins().iadd_imm(fuel, -(cost as i64));
        self.b.def_var(self.fuel, fuel);
        fuel
    }

    /// Whenever the fuel runs out, returns if the run has been cancelled.
    fn poll(&mut self) {
        let fuel = self.spend_fuel(ITERATION_COST);
        let has_fuel = self.b.ins().icmp_imm(IntCC::SignedGreaterThan, fuel, 0);
        let after = self.b.create_block();
        let asking = self.b.create_block();
        self.b.set_cold_block(asking);
        self.b.ins().brif(has_fuel, after, &[], asking, &[]);

        self.b.switch_to_block(asking);
        let must_stop = self.call_host(host::poll, [0, 0]);
        let full = self.b.ins().iconst(types::I64, POLL_INTERVAL);
        self.b.def_var(self.fuel, full);
        self.b.ins().brif(must_stop, self.exit, &[], after, &[]);
        self.b.switch_to_block(after);
    }
}
