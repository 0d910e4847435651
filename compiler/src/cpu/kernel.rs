//! A kernel for a CPU, and the builder that gives it stages and lays out its workspace.

use super::attention::DecodingAttention;
use super::builder::{Dimension, SweepBuilder};
use super::elemental::{ElementOrder, ElementalEmitter, Materialised};
use super::gemm::Gemm;
use super::lower::lower;
use super::sort::KeySort;
use super::sweep::{Allocation, Instruction, MemRef, Sweep};
use super::weights::WeightProduct;
use crate::analysis::ShortFft;
use crate::index::Index;
use crate::ops::Op;
use crate::{DType, Graph, Value};
use foldhash::HashMap;
use std::collections::BTreeMap;

/// Keeps the arrays of a workspace on cache lines of their own.
const CACHE_LINE_BYTES: usize = 64;

/// What computes one fusion. It takes the address of each input, then of each output, and then of
/// a workspace if it needs one.
#[derive(Clone, Debug, Default)]
pub struct Kernel {
    /// What to do, in order.
    pub stages: Vec<Stage>,
    /// The size of its workspace.
    pub workspace_bytes: usize,
}

impl Kernel {
    /// About how much memory it takes once it is loaded.
    pub fn host_bytes(&self) -> usize {
        /// That of a stage which is no sweep, with the sweeps that it may have.
        const STAGE_BYTES: usize = 4096;
        let instruction = |it: &Instruction| {
            let starts = it.opcode.address().map_or(0, |at| size_of_val(&at.run_starts[..]));
            2 * size_of::<Instruction>() + starts
        };
        let stage = |stage: &Stage| match stage {
            Stage::Sweep(sweep) => sweep.instructions.iter().map(instruction).sum(),
            _ => STAGE_BYTES,
        };
        self.stages.iter().map(stage).sum()
    }
}

/// Work that threads can share. There is a barrier between one stage and the next.
#[derive(Clone, Debug)]
pub enum Stage {
    /// Interpreted vector code.
    Sweep(Sweep),
    /// Calls of a GEMM routine.
    Gemm(Box<Gemm>),
    /// A product with weights that are read as they are stored.
    Weights(Box<WeightProduct>),
    /// A sort of lines of integer keys.
    Sort(KeySort),
    /// Attention for a few queries.
    Attention(Box<DecodingAttention>),
    /// Fourier transforms.
    Fft(FftStage),
}

/// Fourier transforms, and their operands.
#[derive(Clone, Debug)]
pub struct FftStage {
    /// What they are.
    pub fft: ShortFft,
    /// What is transformed. A complex number is two elements.
    pub input: MemRef,
    /// Where the results go.
    pub output: MemRef,
}

impl Stage {
    /// About how long it takes one thread. The unit is one lane of an arithmetic instruction.
    pub fn cost(&self) -> usize {
        match self {
            Self::Sweep(sweep) => sweep.cost(),
            Self::Gemm(gemm) => gemm.cost(),
            Self::Weights(product) => product.shape.cost(),
            Self::Sort(sort) => sort.cost(),
            Self::Attention(attention) => attention.cost(),
            // Each pass is about four instructions, and so are the two transpositions.
            Self::Fft(FftStage { fft, input, .. }) => 4 * input.len * (fft.radices.len() + 2),
        }
    }
}

/// A kernel under construction.
pub(super) struct KernelBuilder<'g> {
    pub fusion: &'g Graph,
    /// How many threads the device has.
    pub threads: usize,
    kernel: Kernel,
    materialised: HashMap<Value, Materialised>,
}

impl<'g> KernelBuilder<'g> {
    pub fn new(fusion: &'g Graph, threads: usize) -> Self {
        let mut this =
            Self { fusion, threads, kernel: Kernel::default(), materialised: HashMap::default() };
        for (parameter, _) in fusion.nodes().take(fusion.parameters().count()) {
            let memory = this.operand(parameter.index(), parameter);
            let order = ElementOrder::RowMajor;
            this.materialised.insert(parameter, Materialised { memory, order });
        }
        this
    }

    /// Adds a sweep for the outputs of each length, but for those that a hero wrote in place.
    pub fn finish(mut self) -> Kernel {
        let mut outputs_by_len = BTreeMap::<usize, Vec<_>>::new();
        for (position, &value) in self.fusion.outputs.iter().enumerate() {
            let memory = self.output(position);
            let is_written = self.materialised.get(&value).is_some_and(|it| it.memory == memory);
            if !is_written {
                outputs_by_len.entry(memory.len).or_default().push((value, memory));
            }
        }
        for (len, outputs) in outputs_by_len {
            self.sweep([Dimension::parallel(len)], |emitter, [i]| {
                // An output may alias an input, so every load comes before the first store.
                let elements = outputs.iter().map(|&(value, _)| emitter.flat_element(value, &i));
                let elements = Vec::from_iter(elements);
                for (&(_, memory), element) in outputs.iter().zip(elements) {
                    emitter.builder.store(memory, i.clone(), element);
                }
            });
        }
        self.kernel
    }

    /// A new array in the workspace.
    pub fn temporary(&mut self, dtype: DType, len: usize) -> MemRef {
        let workspace = self.fusion.parameters().count() + self.fusion.outputs.len();
        let offset = self.kernel.workspace_bytes;
        self.kernel.workspace_bytes += (len * dtype.bytes()).next_multiple_of(CACHE_LINE_BYTES);
        MemRef { allocation: Allocation::Operand(workspace), offset, len, dtype }
    }

    /// The memory that `hero` is to be written to, and that later stages will read it from. That is
    /// its own output if the type and the order match, which saves a copy.
    pub fn materialise(&mut self, hero: Value, dtype: DType, order: ElementOrder) -> MemRef {
        let ty = &self.fusion[hero].ty;
        let i = Index::variable(0, ty.len());
        let is_row_major = order.position(self.fusion, hero, &i.unflatten(&ty.shape)) == i;
        let memory = match self.fusion.outputs.iter().position(|&output| output == hero) {
            Some(position) if dtype == ty.dtype && is_row_major => self.output(position),
            Some(_) | None => self.temporary(dtype, ty.len()),
        };
        self.materialised.insert(hero, Materialised { memory, order });
        memory
    }

    /// The instructions that `body` emits, given the position along each of `dimensions`.
    pub fn emit<const N: usize>(
        &self,
        dimensions: [Dimension; N],
        body: impl FnOnce(&mut ElementalEmitter, [Index; N]),
    ) -> SweepBuilder {
        let (builder, positions) = SweepBuilder::new(dimensions);
        let mut emitter = ElementalEmitter::new(builder, self.fusion, &self.materialised);
        body(&mut emitter, positions);
        emitter.builder
    }

    /// Adds what `body` [emits](Self::emit) as the next stage.
    pub fn sweep<const N: usize>(
        &mut self,
        dimensions: [Dimension; N],
        body: impl FnOnce(&mut ElementalEmitter, [Index; N]),
    ) {
        let sweep = lower(self.emit(dimensions, body));
        self.kernel.stages.push(Stage::Sweep(sweep));
    }

    pub fn attention(&mut self, attention: DecodingAttention) {
        self.kernel.stages.push(Stage::Attention(Box::new(attention)));
    }

    /// Adds the transform that is `hero`, whose argument is a parameter.
    pub fn fft(&mut self, hero: Value, fft: ShortFft) {
        let input = self.materialised[&self.fusion[hero].args[0]].memory;
        let output = self.materialise(hero, fft.dtype, ElementOrder::RowMajor);
        self.kernel.stages.push(Stage::Fft(FftStage { fft, input, output }));
    }

    pub fn gemm(&mut self, gemm: Gemm) {
        self.kernel.stages.push(Stage::Gemm(Box::new(gemm)));
    }

    pub fn weight_product(&mut self, product: WeightProduct) {
        self.kernel.stages.push(Stage::Weights(Box::new(product)));
    }

    /// Where `value` is, if it is a parameter.
    pub fn parameter(&self, value: Value) -> Option<MemRef> {
        matches!(self.fusion[value].op, Op::Parameter(_)).then(|| self.materialised[&value].memory)
    }

    pub fn sort(&mut self, sort: KeySort) {
        self.kernel.stages.push(Stage::Sort(sort));
    }

    pub fn fill_with_zeros(&mut self, memory: MemRef) {
        self.sweep([Dimension::parallel(memory.len)], |emitter, [i]| {
            let zero = emitter.builder.constant(memory.dtype, 0);
            emitter.builder.store(memory, i, zero);
        });
    }

    fn operand(&self, number: usize, value: Value) -> MemRef {
        let ty = &self.fusion[value].ty;
        let allocation = Allocation::Operand(number);
        MemRef { allocation, offset: 0, len: ty.len(), dtype: ty.dtype }
    }

    fn output(&self, position: usize) -> MemRef {
        self.operand(self.fusion.parameters().count() + position, self.fusion.outputs[position])
    }
}
