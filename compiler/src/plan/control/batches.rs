//! A routine on a [batch of small matrices](SmallBatch) as one kernel, in which each block runs the
//! whole algorithm on a slice of the batch.

use super::{ControlJob, Fuser, Operand, refusal};
use crate::analysis::SmallBatch;
use crate::fusion::MAX_OPERANDS;
use crate::kernel::{ControlKernel, SlicedOperand, Slicing};
use crate::ops::Compound;
use crate::plan::buffers::{BufferId, Job, Work, WorkStep};
use crate::plan::lower::{Arguments, Lowered, lower, lower_into};
use crate::plan::step::Step;
use crate::{CompileOptions, DeviceInfo, Graph, Source, Type};
use minxla_toolchain::Result;

impl Fuser<'_> {
    /// The steps of a `job` that is one call of a routine: its kernel, or else its decomposition.
    pub(super) fn small_batch(&mut self, job: &Job) -> Result<Vec<WorkStep<Job>>> {
        let fusion = &job.fusion;
        let node = &fusion[fusion.outputs[0]];
        let Some(Compound::Call(call)) = node.op.compound() else { unreachable!("it is a call") };
        let batch = SmallBatch::of(call).expect("any other has been inlined");
        let positions =
            Vec::from_iter(fusion.siblings(fusion.outputs[0]).map(|(_, position)| position));
        let operand = |(&buffer, ty): (&BufferId, &Type)| Operand { buffer, ty: ty.clone() };
        let parameters = Vec::from_iter(job.inputs.iter().zip(fusion.parameters()).map(operand));
        let inputs = Vec::from_iter(node.args.iter().map(|arg| parameters[arg.index()].clone()));
        let outputs = Vec::from_iter(job.outputs.iter().zip(fusion.results()).map(operand));

        let _scope = job.source.enter();
        let slice = inlined(&batch.graph_of_slice(&positions)?)?;
        let count = batch.matrices.div_ceil(batch.slice);
        if let Some(kernel) = self.in_slices(&slice, count, inputs, outputs)? {
            return Ok(vec![Step::Launch(Work::Control(kernel.into()))]);
        }
        let arguments = Arguments { buffers: job.inputs.clone(), ..Arguments::default() };
        let options = self.options();
        let steps =
            lower_into(&inlined(fusion)?, &arguments, &job.outputs, self.buffers, &options)?;
        self.count_uses(&steps);
        self.steps(steps)
    }

    fn options(&self) -> CompileOptions {
        CompileOptions { device: DeviceInfo::Gpu(self.gpu), fusion: true }
    }

    /// The kernel that applies `graph` to each of `count` slices, if one block can compute that.
    fn in_slices(
        &mut self,
        graph: &Graph,
        count: usize,
        inputs: Vec<Operand>,
        outputs: Vec<Operand>,
    ) -> Result<Option<ControlJob>> {
        let locals =
            Vec::from_iter(graph.parameters().map(|ty| self.buffers.temporary(ty.bytes())));
        let arguments =
            Arguments { buffers: locals.clone(), owned: locals.iter().copied().collect() };
        let options = self.options();
        let Lowered { steps, outputs: results } = lower(graph, &arguments, self.buffers, &options)?;
        self.count_uses(&steps);
        let Some((root, mut arrays)) =
            self.on_one_block(&Step::Repeat { count: 1, body: steps })?
        else {
            return Ok(None);
        };

        // What the steps read besides their slice are constants.
        arrays.inputs.splice(..0, inputs.iter().cloned());
        let sliced = |operands: &[Operand], locals: &[BufferId], first: usize| {
            let each =
                operands.iter().zip(locals).zip(first..).map(|((whole, &local), operand)| {
                    let array = *arrays.numbers.get(&self.buffers.resolve(local))?;
                    Some(SlicedOperand { operand, bytes: whole.ty.bytes(), array })
                });
            each.collect::<Vec<_>>()
        };
        let read = sliced(&inputs, &locals, 0).into_iter().flatten().collect();
        let Some(written) = sliced(&outputs, &results, arrays.inputs.len()).into_iter().collect()
        else {
            return refusal(format_args!("a result is not computed"));
        };
        let operands = arrays.inputs.len() + outputs.len();
        if root.launches() > 1 || operands > MAX_OPERANDS {
            return refusal(format_args!("a slice is too much for one launch"));
        }
        let slicing = Some(Slicing { count, inputs: read, outputs: written });
        let kernel =
            ControlKernel { root, arrays: arrays.describe(), operands, status: None, slicing };
        Ok(Some(ControlJob {
            kernel,
            inputs: arrays.inputs,
            outputs,
            multiply_adds: 0,
            source: Source::current(),
        }))
    }
}

/// `graph` with the decomposition in the place of each call, which would otherwise come here again.
fn inlined(graph: &Graph) -> Result<Graph> {
    graph.rewrite_compounds(|trace, _, compound, args| {
        let Compound::Call(call) = compound else { return None };
        Some(trace.inline(call.decomposition()?, args))
    })
}
