//! A kernel that is ready to run: its stages in order, each shared among the threads.

use super::attention::LoadedAttention;
use super::fft::LoadedFft;
use super::gemm::LoadedGemm;
use super::interpreter::LoadedSweep;
#[cfg(feature = "cranelift")]
use super::jit::CompiledSweep;
use super::operands::OperandMemory;
use super::threads::parallel_for;
use super::{sort, weights};
use crate::Result;
use minxla_compiler::cpu::{KeySort, Stage, Sweep, WeightProduct};
use minxla_toolchain::Parallelism;
use std::sync::Arc;

pub(crate) struct LoadedKernel {
    /// A compiled loop shares those that it calls.
    pub(super) stages: Vec<Arc<LoadedStage>>,
}

impl LoadedKernel {
    pub fn new(stages: &[Stage]) -> Result<Self> {
        let loaded = stages.iter().map(|stage| LoadedStage::new(stage).map(Arc::new));
        Ok(Self { stages: loaded.collect::<Result<_>>()? })
    }

    /// The [cost](Stage::cost) of all its stages.
    pub fn cost(&self) -> usize {
        self.stages.iter().map(|stage| stage.cost).fold(0, usize::saturating_add)
    }

    /// How many of its stages are machine code.
    pub fn compiled_count(&self) -> usize {
        self.stages.iter().filter(|stage| stage.code.is_compiled()).count()
    }

    /// Runs it to the end.
    ///
    /// # Safety
    ///
    /// `addresses` must be those of live buffers of its operands' sizes, and nothing else may use
    /// those that it writes.
    pub unsafe fn run(&self, parallelism: Parallelism, addresses: &[u64]) {
        for stage in &self.stages {
            // SAFETY: as the caller has promised.
            unsafe { stage.run(parallelism, addresses) };
        }
    }
}

pub(super) struct LoadedStage {
    code: StageCode,
    /// Its [`Stage::cost`].
    cost: usize,
}

enum StageCode {
    Interpreted(LoadedSweep),
    #[cfg(feature = "cranelift")]
    Compiled(Box<CompiledSweep>),
    Gemm(Box<LoadedGemm>),
    Weights(Box<WeightProduct>),
    Sort(KeySort),
    Fft(Box<LoadedFft>),
    Attention(Box<LoadedAttention>),
}

impl StageCode {
    fn is_compiled(&self) -> bool {
        match self {
            #[cfg(feature = "cranelift")]
            Self::Compiled(_) => true,
            _ => false,
        }
    }

    fn of_sweep(sweep: &Sweep) -> Result<Self> {
        // Loading it for the interpreter also checks that the CPU has all its instructions.
        let interpreted = LoadedSweep::new(sweep)?;
        #[cfg(feature = "cranelift")]
        if let Some(compiled) = CompiledSweep::new(sweep) {
            return Ok(Self::Compiled(Box::new(compiled)));
        }
        Ok(Self::Interpreted(interpreted))
    }
}

impl LoadedStage {
    fn new(stage: &Stage) -> Result<Self> {
        let code = match stage {
            Stage::Sweep(sweep) => StageCode::of_sweep(sweep)?,
            Stage::Gemm(gemm) => StageCode::Gemm(Box::new(LoadedGemm::new(gemm)?)),
            Stage::Weights(product) => StageCode::Weights(product.clone()),
            Stage::Fft(fft) => StageCode::Fft(Box::new(LoadedFft::new(fft))),
            Stage::Sort(sort) => StageCode::Sort(sort.clone()),
            Stage::Attention(attention) => {
                StageCode::Attention(Box::new(LoadedAttention::new(attention)?))
            }
        };
        Ok(Self { code, cost: stage.cost() })
    }

    /// Runs it to the end.
    ///
    /// # Safety
    ///
    /// As for [`LoadedKernel::run`], with the operands of its kernel.
    pub unsafe fn run(&self, parallelism: Parallelism, addresses: &[u64]) {
        // SAFETY: as the caller has promised.
        let memory = unsafe { OperandMemory::new(addresses) };
        match &self.code {
            StageCode::Interpreted(sweep) => {
                let run = |tasks| sweep.run(memory, &[], tasks);
                parallel_for(parallelism, sweep.task_count(), self.cost, run);
            }
            #[cfg(feature = "cranelift")]
            StageCode::Compiled(sweep) => {
                // SAFETY: as the caller has promised, and each task is run once.
                let run = |tasks| unsafe { sweep.run(addresses, tasks) };
                parallel_for(parallelism, sweep.task_count, self.cost, run);
            }
            StageCode::Gemm(gemm) => {
                let run = |tasks| gemm.run(memory, tasks);
                parallel_for(parallelism, gemm.task_count(), self.cost, run);
            }
            StageCode::Weights(product) => weights::run(product, parallelism, memory, self.cost),
            StageCode::Fft(fft) => {
                parallel_for(parallelism, fft.task_count(), self.cost, |tasks| {
                    fft.run(memory, tasks)
                });
            }
            StageCode::Sort(stage) => {
                let run = |lines| sort::run(stage, memory, parallelism, lines);
                parallel_for(parallelism, stage.lines, self.cost, run);
            }
            StageCode::Attention(attention) => attention.run(parallelism, memory),
        }
    }
}
