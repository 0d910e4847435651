//! Decides when one buffer may take the memory of another, which saves a copy or an allocation.

use super::buffers::{BufferId, BufferTable, Job, JobStep, Storage};
use super::liveness::LiveRange;
use crate::analysis::heroes;
use crate::fusion::FusionKind;
use crate::index::{Index, reads};
use crate::ops::{Movement, Op};
use crate::{Graph, Type, Value};
use foldhash::HashMap;
use minxla_toolchain::CompactSort;
use std::collections::VecDeque;

/// From this size, saving an output's memory matters more than keeping its address.
const LARGE_OUTPUT_BYTES: usize = 1 << 20;

/// Which kernels may overwrite an input that they read elementwise.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum InPlace {
    Elementwise,
    /// Also the epilogue of a contraction, if its sums are not kept in the output meanwhile.
    Epilogues,
}

/// Which buffers interfere within one list of steps. A loop or a branch counts as one step.
pub(super) struct Interference<'a> {
    steps: &'a [JobStep],
    /// The positions of the first and the last step that use each buffer.
    ranges: HashMap<BufferId, LiveRange>,
    in_place: InPlace,
}

impl<'a> Interference<'a> {
    pub fn new(steps: &'a [JobStep], in_place: InPlace, buffers: &BufferTable) -> Self {
        let mut ranges = HashMap::default();
        for (position, step) in steps.iter().enumerate() {
            for nested in step.preorder() {
                let jobs = nested.launch().into_iter();
                let operands = jobs.flat_map(|job| job.inputs.iter().chain(&job.outputs));
                for &buffer in operands.chain(nested.host_operands()) {
                    let range = ranges.entry(buffers.resolve(buffer));
                    range.or_insert(LiveRange::at(position)).last = position;
                }
            }
        }
        Self { steps, ranges, in_place }
    }

    fn last_use(&self, buffer: BufferId) -> Option<usize> {
        self.ranges.get(&buffer).map(|range| range.last)
    }

    /// Whether `new` can be written where `old` is.
    pub fn can_overwrite(&self, old: BufferId, new: BufferId, buffers: &BufferTable) -> bool {
        let Some(&LiveRange { first: definition, .. }) = self.ranges.get(&new) else {
            return false;
        };
        match self.last_use(old) {
            None => true,
            Some(last_use) if last_use != definition => last_use < definition,
            // One step both reads `old` for the last time and writes `new`.
            Some(_) => {
                let job = self.steps[definition].launch();
                job.is_some_and(|job| works_in_place(job, old, self.in_place, buffers))
            }
        }
    }
}

/// Whether each element of `input` is read only by the thread that writes the same position of the
/// outputs, which may then overwrite it.
fn works_in_place(job: &Job, input: BufferId, in_place: InPlace, buffers: &BufferTable) -> bool {
    let Job { fusion, inputs, outputs, .. } = job;
    let is_input = |buffer: BufferId| buffers.resolve(buffer) == input;
    let is_input_value = |parameter: Value| is_input(inputs[parameter.index()]);
    let hero = heroes(fusion).next();
    let suits = hero.is_none_or(|hero| {
        in_place == InPlace::Epilogues
            && matches!(fusion.kind(), FusionKind::Contraction { .. })
            && !fusion.parameters_behind(&[hero]).into_iter().any(is_input_value)
    });
    if !suits || outputs.iter().copied().any(is_input) {
        return false;
    }

    let len = fusion[fusion.outputs[0]].ty.len();
    let position = Index::variable(0, len);
    // A thread has the same position of every output only if they all take the same sum.
    let mut hero_position = None;
    let mut all_reads = fusion.outputs.iter().flat_map(|&it| reads(fusion, it, Some(&position)));
    all_reads.all(|(value, read_position)| {
        if Some(value) == hero {
            return *hero_position.get_or_insert(read_position.clone()) == read_position;
        }
        let is_elementwise =
            read_position.as_ref() == Some(&position) && fusion[value].ty.len() == len;
        is_elementwise || !is_input_value(value)
    })
}

/// An output of a program, or an argument whose memory the caller has given up.
#[derive(Clone, Copy)]
pub(super) struct TypedBuffer<'a> {
    pub buffer: BufferId,
    pub ty: &'a Type,
}

/// Input-output aliasing. An output must outlive the arena, so each takes the memory of a donated
/// argument of its size, or else is allocated by itself.
///
/// The outputs of a training step are its next arguments, in the same order. So the `n`th output of a
/// type is the *partner* of the `n`th donor of that type, as it is in JAX. If each takes its partner's
/// memory, every step has the same addresses, and its CUDA graph needs no update.
pub(super) fn place_outputs(
    steps: &[JobStep],
    outputs: &[TypedBuffer],
    donors: Vec<TypedBuffer>,
    in_place: InPlace,
    buffers: &mut BufferTable,
) {
    let interference = Interference::new(steps, in_place, buffers);
    // An argument that was updated in place is an output already.
    let is_free = |donor: &TypedBuffer| outputs.iter().all(|it| it.buffer != donor.buffer);
    let mut by_type = HashMap::<&Type, VecDeque<TypedBuffer>>::default();
    for donor in donors.into_iter().filter(is_free) {
        by_type.entry(donor.ty).or_default().push_back(donor);
    }

    let is_temporary = |output: &TypedBuffer, buffers: &BufferTable| {
        matches!(buffers.storage(output.buffer), Storage::Temporary { .. })
    };
    let mut spare_donors = Vec::new();
    for output in outputs {
        if is_temporary(output, buffers)
            && let Some(partner) = by_type.get_mut(output.ty).and_then(VecDeque::pop_front)
        {
            if interference.can_overwrite(partner.buffer, output.buffer, buffers) {
                buffers.alias(output.buffer, partner.buffer);
            } else if output.ty.bytes() >= LARGE_OUTPUT_BYTES {
                spare_donors.push(partner);
            }
        }
    }

    spare_donors.extend(by_type.into_values().flatten());
    spare_donors.order_by_key(|donor| (interference.last_use(donor.buffer), donor.buffer));
    for output in outputs {
        let Storage::Temporary { bytes } = buffers.storage(output.buffer) else { continue };
        // The donor that dies last is taken, since one that dies earlier suits more outputs.
        let chosen = spare_donors.iter().rposition(|donor| {
            donor.ty.bytes() == bytes
                && interference.can_overwrite(donor.buffer, output.buffer, buffers)
        });
        match chosen {
            Some(position) => buffers.alias(output.buffer, spare_donors.remove(position).buffer),
            None => buffers.make_result(output.buffer, bytes),
        }
    }
}

/// The position of the parameter that `graph` returns, if it returns only that, with its elements
/// in the same order. Such a graph needs no kernel: its result is its argument's buffer.
pub(super) fn forwarded_parameter(graph: &Graph) -> Option<usize> {
    let &[output] = &graph.outputs[..] else { return None };
    let source = strip_reshapes(graph, output);
    matches!(graph[source].op, Op::Parameter(_)).then_some(source.index())
}

pub(super) fn strip_reshapes(graph: &Graph, mut value: Value) -> Value {
    while let Op::Movement(Movement::Reshape(_) | Movement::Broadcast { .. }) = graph[value].op {
        let source = graph[value].args[0];
        if graph[source].ty.len() != graph[value].ty.len() {
            break;
        }
        value = source;
    }
    value
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ops::Binary;
    use crate::plan::Step;
    use crate::{DType, Term, Trace, Type};

    fn graph(body: for<'t> fn(Term<'t>) -> Term<'t>) -> Graph {
        Trace::build([&Type::new(DType::F32, [4, 4])], |_, x| vec![body(x[0])]).unwrap()
    }

    /// Whether the one output of `body` can take the memory of its input.
    fn can_donate(body: for<'t> fn(Term<'t>) -> Term<'t>) -> bool {
        let mut buffers = BufferTable::default();
        let input = buffers.input(0);
        let output = buffers.temporary(64);
        let job = Job::new(graph(body).into(), vec![input], vec![output]);
        let ty = &Type::new(DType::F32, [4, 4]);
        let [donor, result] = [input, output].map(|buffer| TypedBuffer { buffer, ty });
        let steps = [Step::Launch(job)];
        place_outputs(&steps, &[result], vec![donor], InPlace::Epilogues, &mut buffers);
        buffers.resolve(output) == input
    }

    #[test]
    fn a_job_overwrites_its_input_only_if_it_reads_that_elementwise() {
        assert!(can_donate(|x| x * x + 1.0));
        assert!(!can_donate(|x| x + x.transpose(&[1, 0])));
        assert!(!can_donate(|x| x + crate::analysis::testing::dot(x, x, [1, 0])));
        assert!(!can_donate(|x| x - x.reduce(Binary::Max, &[1]).broadcast(&[4, 4], &[0])));
    }

    #[test]
    fn only_views_that_keep_every_element_in_place_are_forwarded() {
        assert_eq!(
            forwarded_parameter(&graph(|x| x.reshape(&[16]).broadcast(&[1, 16], &[1]))),
            Some(0)
        );
        assert_eq!(forwarded_parameter(&graph(|x| x.broadcast(&[2, 4, 4], &[1, 2]))), None);
        assert_eq!(forwarded_parameter(&graph(|x| x.transpose(&[1, 0]))), None);
    }
}
