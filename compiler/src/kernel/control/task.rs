//! One fusion as the work of a single block, which stands in for each block of its template in turn.

use crate::fusion::{FusedComputation, FusionKind};
use crate::index::Index;
use crate::kernel::emit::{Emitter, Unroll};
use crate::kernel::templates::{self, Template, Variant};
use crate::ops::{Binary, Dot, Movement, Op};
use crate::options::{BLOCK_THREADS, WARP_SIZE};
use crate::{GpuInfo, Term};
use minxla_ptx::{Builder, NamedBarrier, Opcode, Statement, Target, Type, Value};

/// A template with more blocks is not even measured.
const MAX_BLOCKS: usize = 64;
/// The time for which each block waits for its loads, in instructions.
const BLOCK_LATENCY: u64 = 32;
/// The direct template of a contraction stands in for a tiled one, which takes no longer than this
/// on anything small.
const MAX_CONTRACTION_WORK: u64 = 500;
/// In an array with fewer elements, every offset in bytes fits an address of shared memory.
const MAX_SHARED_INDEX: usize = 1 << 27;

/// A fusion that one block can compute, and what that takes.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct TaskCode {
    fusion: FusedComputation,
    /// The length of its code.
    pub instructions: u64,
    /// The work of all its blocks together.
    pub work: u64,
    /// The work if it had a launch, in which its blocks would run side by side.
    pub launched_work: u64,
    /// What its templates need besides the arrays.
    pub(super) shared_bytes: usize,
    pub(super) workspace_bytes: usize,
    /// Whether its arrays must be in global memory.
    needs_global: bool,
}

impl TaskCode {
    /// The cheapest way for one block to compute `fusion`, if there is any.
    pub fn new(fusion: &FusedComputation, gpu: GpuInfo) -> Option<Self> {
        match fusion.kind() {
            FusionKind::Attention { .. }
            | FusionKind::Routine
            | FusionKind::Custom
            | FusionKind::Control => None,
            FusionKind::Contraction { .. } => {
                let forms = [Some(fusion.clone()), as_reduction(fusion)].into_iter().flatten();
                let measured = forms.filter_map(|form| Self::measure(form, gpu));
                let mut best = measured.min_by_key(|code| code.work)?;
                best.launched_work = best.launched_work.min(MAX_CONTRACTION_WORK);
                Some(best)
            }
            _ => Self::measure(fusion.clone(), gpu),
        }
    }

    /// Emits each template into a kernel that is thrown away, to count its instructions.
    fn measure(fusion: FusedComputation, gpu: GpuInfo) -> Option<Self> {
        let operands = fusion.parameters().count() + fusion.outputs.len() + 1;
        let mut code = Self {
            fusion: fusion.clone(),
            instructions: 0,
            work: 0,
            launched_work: 0,
            shared_bytes: 0,
            workspace_bytes: 0,
            needs_global: fusion.nodes().any(|(_, node)| node.ty.len() > MAX_SHARED_INDEX),
        };
        for template in instantiate(&fusion, gpu) {
            if !fits_one_block(template.as_ref()) {
                return None;
            }
            let mut builder = Builder::new("task", operands, gpu.target).limited_to(gpu.newest);
            Emitter::run(&mut builder, gpu, |e| {
                let block = e.block_index(template.blocks());
                let thread = e.thread_index(template.threads());
                let pointers = (0..operands).map(|operand| e.b.pointer(operand)).collect();
                e.bind_operands(pointers);
                template.emit(e, &block, &thread);
            });
            let repeated = builder.repeated_instructions();
            let body = builder.finish(BLOCK_THREADS as u32).kernels.remove(0).body;
            let block_work = repeated.saturating_add(body.len() as u64 + BLOCK_LATENCY);
            // No loop could be worth so much, and the sums below cannot overflow.
            if block_work > super::WORK_PER_LAUNCH {
                return None;
            }

            code.instructions += body.len() as u64;
            code.work += block_work * template.blocks().max(1) as u64;
            code.launched_work += block_work;
            code.shared_bytes = code.shared_bytes.max(template.shared_bytes());
            code.workspace_bytes = code.workspace_bytes.max(template.workspace_bytes());
            code.needs_global |= body.iter().any(is_async_copy);
        }
        Some(code)
    }

    /// Whether the array at `position` among its inputs and outputs must be in global memory. That
    /// which a scatter updates must, since its threads may collide.
    pub(super) fn needs_global(&self, position: usize) -> bool {
        let is_output = position >= self.fusion.parameters().count();
        self.needs_global || is_output && matches!(self.fusion.kind(), FusionKind::Scatter { .. })
    }

    /// Emits it on the arrays and the workspace at `pointers`. The templates' warps are numbered
    /// from `first_warp`, so that small tasks can run side by side. Threads leave it in any order.
    pub(super) fn emit(
        &self,
        b: &mut Builder,
        pointers: &[Value],
        first_warp: usize,
        gpu: GpuInfo,
    ) {
        let templates = instantiate(&self.fusion, gpu);
        for (stage, template) in templates.iter().enumerate() {
            // The next block uses the same shared memory and named barrier, and the next template
            // reads what this one writes.
            let must_wait = template.shared_bytes() > 0
                || template.threads() < BLOCK_THREADS
                || self.workspace_bytes > 0
                || stage + 1 < templates.len();
            // The arrays change from one task to the next, so no load may leave this scope.
            b.isolated(|b| {
                Emitter::run(b, gpu, |e| {
                    e.bind_operands(pointers.to_vec());
                    let thread = rotated_thread(e, first_warp);
                    e.repeat(template.blocks(), Unroll::Never, |e, block| {
                        emit_block(e, template.as_ref(), &block, &thread);
                        if must_wait {
                            e.b.barrier();
                        }
                    });
                });
            });
        }
    }
}

fn instantiate(fusion: &FusedComputation, gpu: GpuInfo) -> Vec<Box<dyn Template + '_>> {
    // The reference kernel is the one contraction that has no tiles, and so takes any small shape.
    let is_contraction = matches!(fusion.kind(), FusionKind::Contraction { .. });
    let variant = if is_contraction { Variant::Reference(1) } else { Variant::Shared };
    templates::instantiate(fusion, variant, gpu)
}

fn fits_one_block(template: &dyn Template) -> bool {
    template.blocks() <= MAX_BLOCKS
        && template.threads() <= BLOCK_THREADS
        && template.threads().is_multiple_of(WARP_SIZE)
        && template.shared_bytes() <= Target::DEFAULT_SHARED_BYTES as usize
        && template.cluster_blocks() == 1
        && template.tensor_maps().is_empty()
}

fn is_async_copy(statement: &Statement) -> bool {
    matches!(statement, Statement::Instruction(instruction, _) if instruction.opcode == Opcode::Cp)
}

/// This thread's number, if the warps are counted from `first_warp` and round again.
fn rotated_thread(e: &mut Emitter, first_warp: usize) -> Index {
    let thread = e.thread_index(BLOCK_THREADS);
    let shift = first_warp * WARP_SIZE % BLOCK_THREADS;
    if shift == 0 {
        return thread;
    }
    let rotated = e.index_value(&(thread + (BLOCK_THREADS - shift)).remainder(BLOCK_THREADS));
    e.index_variable(rotated, BLOCK_THREADS)
}

fn emit_block(e: &mut Emitter, template: &dyn Template, block: &Index, thread: &Index) {
    let threads = template.threads();
    if threads == BLOCK_THREADS {
        return template.emit(e, block, thread);
    }
    // The threads that it has no use for do not come to its barriers.
    let barrier = NamedBarrier { id: Value::int(Type::U32, 1), threads: threads as u32 };
    e.b.narrow_block_barrier(Some(barrier));
    e.when_below(thread, threads, |e, thread| template.emit(e, block, &thread));
    e.b.narrow_block_barrier(None);
}

/// A fusion with a matrix product as one with a reduction, in which threads share each long sum.
fn as_reduction(fusion: &FusedComputation) -> Option<FusedComputation> {
    let &FusionKind::Contraction { hero } = fusion.kind() else { return None };
    let Op::Dot(dot) = &fusion[hero].op else { return None };
    let lhs = &fusion[fusion[hero].args[0]].ty;
    let sum_len: usize = lhs.sizes(&dot.contracting[0]).iter().product();
    // Only a contraction can write its result in another order.
    let is_transposed = fusion.nodes().any(|(_, node)| {
        matches!(node.op, Op::Movement(Movement::Transpose(_))) && node.args == [hero]
    });
    if sum_len < WARP_SIZE || is_transposed {
        return None;
    }
    let rewritten = fusion.rewrite(|trace, value, args| {
        if value == hero {
            return multiply_and_reduce(dot, args, &fusion[hero].ty.shape);
        }
        trace.apply(fusion[value].op.clone(), args)
    });
    // The products may have more axes than an array can.
    rewritten.ok().map(FusedComputation::from)
}

/// Broadcasts both `operands` to the axes `[batch, left's, right's, summed]`, and sums their products.
fn multiply_and_reduce<'t>(dot: &Dot, operands: &[Term<'t>], result: &[usize]) -> Term<'t> {
    let dtype = operands[0].dtype();
    let shape = [result, &operands[0].ty().sizes(&dot.contracting[0])].concat();
    let summed = Vec::from_iter(result.len()..shape.len());

    let batch_rank = dot.batch[0].len();
    let mut first_free = batch_rank;
    let [lhs, rhs] = [0, 1].map(|side| {
        let free = dot.free(side, &operands[side].ty());
        let own_axes = first_free..first_free + free.len();
        first_free = own_axes.end;
        let axes = Vec::from_iter((0..batch_rank).chain(own_axes).chain(summed.iter().copied()));
        let order = [&dot.batch[side][..], &free, &dot.contracting[side]].concat();
        operands[side].convert(dtype.accumulator()).transpose(&order).broadcast(&shape, &axes)
    });
    // A product's sum starts from +0, and so is never -0.
    ((lhs * rhs).reduce(Binary::Add, &summed) + 0.0).convert(dtype)
}
