//! Compiles to machine code, with Cranelift, what the interpreter is slow at.
//!
//! The interpreter spends some nanoseconds on each instruction of a block, and more on each launch.
//! A thousand lanes hide that, but the state of a sampler or a solver is a few numbers. So a whole
//! loop, with its branches and inner loops, becomes one [function](CompiledLoop). Small sweeps are
//! inlined into it, and it calls back for any other stage.
//!
//! The interpreter is also slow at elements that are not neighbours in memory, and it cannot overlap
//! loads with arithmetic. So most large sweeps of f32s become [a function](CompiledSweep) too.
//!
//! | Module | Its job |
//! |---|---|
//! | `profit` | What is worth compiling |
//! | `control` | Loops, branches and launches |
//! | `promotion` | Scalars that stay in registers |
//! | `sweep` | The loop nest of a sweep |
//! | `access` | Addresses, loads and stores |
//! | `lanes`, `arithmetic`, `halves` | Registers as scalars or 128-bit vectors, and operations on them |
//! | `emitter`, `function` | A function under construction, and a finished one |
//! | `host` | What the code calls, and the memory that it shares with those functions |

mod access;
mod arithmetic;
mod control;
mod emitter;
mod function;
mod halves;
mod host;
mod lanes;
mod profit;
mod promotion;
mod sweep;

use super::LoadedKernel;
use control::Kernels;
use function::Function;
use minxla_compiler::cpu::{Kernel, Sweep};
use minxla_compiler::plan::{Place, Step};
use minxla_toolchain::Parallelism;
use std::ops::Range;

/// A loop or a branch of a plan, as machine code.
pub(crate) struct CompiledLoop(Function);

impl CompiledLoop {
    /// `None` if interpreting `step` is about as fast, or if this process cannot run code of its own.
    pub fn new(step: &Step, planned: &[Kernel], loaded: &[LoadedKernel]) -> Option<Self> {
        if step.calls_host() || !profit::is_worth_compiling_step(step, planned) {
            return None;
        }
        let function = Function::new("a loop", |e| {
            e.promote_scalars(step, planned);
            e.steps(std::slice::from_ref(step), Kernels { planned, loaded });
            e.store_promoted();
        });
        function.map(Self)
    }

    /// The places whose addresses it takes.
    pub fn operands(&self) -> &[Place] {
        &self.0.linkage.operands
    }

    /// Whether some of its work is in stages that it calls, and not in its own code.
    pub fn calls_stages(&self) -> bool {
        !self.0.linkage.stages.is_empty()
    }

    /// Runs it to its end, or until it `is_cancelled`.
    ///
    /// # Safety
    ///
    /// `addresses` must be those of its operands in a live frame of its plan, which nothing else uses
    /// meanwhile.
    pub unsafe fn run(
        &self,
        parallelism: Parallelism,
        addresses: &[u64],
        is_cancelled: &dyn Fn() -> bool,
    ) {
        // SAFETY: as the caller has promised.
        unsafe { self.0.call(addresses, 0..0, parallelism, is_cancelled) };
    }
}

/// A sweep, as machine code. A *task* is one trip of its outermost loop, if that is parallel.
pub(super) struct CompiledSweep {
    function: Function,
    pub task_count: usize,
}

impl CompiledSweep {
    /// As for [`CompiledLoop::new`].
    pub fn new(sweep: &Sweep) -> Option<Self> {
        if !profit::is_worth_compiling_sweep(sweep) {
            return None;
        }
        let mut task_count = 1;
        let function = Function::new("a sweep", |e| task_count = e.sweep_in_tasks(sweep))?;
        Some(Self { function, task_count })
    }

    /// Runs some of the tasks.
    ///
    /// # Safety
    ///
    /// `addresses` must be those of the operands of its kernel, which only its other tasks may use
    /// meanwhile.
    pub unsafe fn run(&self, addresses: &[u64], tasks: Range<usize>) {
        assert!(tasks.end <= self.task_count);
        if !tasks.is_empty() {
            // SAFETY: as the caller has promised, and the tasks are its own.
            unsafe { self.function.call(addresses, tasks, Parallelism::Serial, &|| false) };
        }
    }
}
