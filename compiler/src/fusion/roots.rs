//! Producer-consumer fusion. It chooses the *roots*: the values that go to memory. Everything else
//! is computed inside each kernel that uses it.
//!
//! ```text
//! inputs ─▸ prologue ─▸ hero ─▸ epilogue ─▸ root
//! ```
//!
//! The prologue is evaluated at whatever index the hero needs. The epilogue keeps each element at
//! its row-major position, except that a matrix product can write its result transposed.
//!
//! The graph is walked backwards, so that all the uses of a value are known when its turn comes.

use super::cost::{MAX_RECOMPUTED_COST, code_limit, code_size, recomputation_costs};
use super::uses::{FusedUse, IndexPath, MAX_DEPTH, UseTable};
use super::{FusionPiece, depends_nearby, projections};
use crate::analysis::contraction::widened_from;
use crate::analysis::{Dequantised, is_control, is_given, is_hero};
use crate::ops::{Compound, Elementwise, Movement, Op};
use crate::{CompileOptions, Graph, Node, Type, Value};
use foldhash::HashMap;
use std::collections::BTreeSet;

/// Bounds the arrays that a kernel reads, so that their addresses fit its parameters.
const MAX_INPUTS: usize = 400;

/// Where the kernels that need a value get it from.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Materialisation {
    /// No kernel writes it. Each computes it, unless it is given.
    Inline,
    /// A root that the others read from memory.
    Stored,
    /// A root that is cheaper to compute than to load, such as an array of zeros. It is stored only
    /// for those that cannot compute it: the graph's outputs, a loop, or a scatter's operand.
    Rematerialised,
}

/// The roots of a graph.
pub(super) struct Roots<'g> {
    graph: &'g Graph,
    values: Vec<Materialisation>,
    /// The stored values that each reader takes once and in order, and so could compute instead.
    /// Each has the greatest [depth](FusedUse::depth) at which it is read.
    pub streamed: HashMap<Value, u32>,
}

impl<'g> Roots<'g> {
    pub fn choose(graph: &'g Graph, options: &CompileOptions) -> Self {
        let count = graph.nodes().len();
        let user_counts = graph.users();
        let mut chooser = RootChooser {
            graph,
            options,
            costs: recomputation_costs(graph),
            uses: UseTable::new(graph, &user_counts, options.device),
            kernels: vec![KernelContents::default(); count],
            must_be_stored: graph.outputs.iter().copied().collect(),
            streamed: HashMap::default(),
            unpacked: BTreeSet::new(),
        };
        let mut values = vec![Materialisation::Inline; count];
        for (value, _) in graph.nodes().rev() {
            values[value.index()] = chooser.visit(value);
        }
        Self { graph, values, streamed: chooser.streamed }
    }

    /// Whether the pieces that use `value` read it from memory, until they are merged.
    pub fn is_stored(&self, value: Value) -> bool {
        self.values[value.index()] == Materialisation::Stored
    }

    /// A piece for each root, in the order of the graph. The results of one operation share a
    /// piece.
    pub fn pieces(&self) -> Vec<FusionPiece> {
        let mut pieces = Vec::new();
        for (value, _) in self.graph.nodes() {
            let is_root = self.values[value.index()] != Materialisation::Inline;
            if is_root && !self.graph.follows_sibling(value) {
                let outputs = Vec::from_iter(self.graph.siblings(value).map(|(result, _)| result));
                let computed = BTreeSet::from_iter(outputs.iter().copied());
                pieces.push(self.piece(outputs, &computed));
            }
        }
        pieces
    }

    /// The piece that writes `outputs`. It computes the roots in `computed`, and reads the others.
    pub fn piece(&self, outputs: Vec<Value>, computed: &BTreeSet<Value>) -> FusionPiece {
        let stored_args = BTreeSet::from_iter(stored_args(&self.graph[outputs[0]]));
        let is_input = |value: Value| {
            let is_in_memory = self.is_stored(value)
                || stored_args.contains(&value)
                || is_given(&self.graph[value].op);
            is_in_memory && !computed.contains(&value)
        };
        let (graph, inputs) = self.graph.extract(&outputs, is_input);
        FusionPiece { graph, inputs, outputs }
    }
}

/// The leading arguments of `node` that must be in memory: all those of control flow, and the
/// operands that a scatter updates in place.
fn stored_args(node: &Node) -> &[Value] {
    if is_control(&node.op) {
        &node.args
    } else if let Some(Compound::Scatter(scatter)) = node.op.compound() {
        let (operands, _, _) = scatter.split(&node.args);
        operands
    } else {
        &[]
    }
}

/// What has been fused into a kernel so far.
#[derive(Clone, Copy, Default)]
struct KernelContents {
    has_hero: bool,
    /// Whether that is a product whose weights are converted first, as in mixed precision.
    has_converted_weights: bool,
    /// A bound on the arrays that it reads, less one.
    inputs: usize,
    code_size: u32,
}

/// The state of the backward walk.
struct RootChooser<'a> {
    graph: &'a Graph,
    options: &'a CompileOptions,
    costs: Vec<u32>,
    uses: UseTable<'a>,
    /// The kernel of each root.
    kernels: Vec<KernelContents>,
    must_be_stored: BTreeSet<Value>,
    streamed: HashMap<Value, u32>,
    /// The values that unpack a quantised matrix.
    unpacked: BTreeSet<Value>,
}

impl RootChooser<'_> {
    /// Decides about `value`, and passes its uses on to its arguments.
    fn visit(&mut self, value: Value) -> Materialisation {
        let node = &self.graph[value];
        let mut uses = self.uses.take(value);
        let needs_no_kernel = node.ty.is_empty() && node.op.compound().is_none();
        if is_given(&node.op) || needs_no_kernel {
            return Materialisation::Inline;
        }

        // Reading a narrow array and widening it always beats reading the wide one.
        self.unpacked
            .extend(Dequantised::of(self.graph, value).into_iter().flat_map(|it| it.computed));
        let is_widening = self.options.fusion
            && (widened_from(self.graph, value).is_some() || self.unpacked.contains(&value));
        let may_fuse = self.options.fusion || node.op.is_free();
        let fuses = is_widening || may_fuse && self.should_fuse(value, &uses);

        let materialisation = if fuses && !self.must_be_stored.contains(&value) {
            Materialisation::Inline
        } else if is_widening || fuses && self.costs[value.index()] == 0 {
            uses.push(FusedUse::as_output(value));
            Materialisation::Rematerialised
        } else {
            self.record_if_streamed(value, &uses);
            uses = vec![FusedUse::as_output(value)];
            Materialisation::Stored
        };

        // The results of one operation share its arguments, so the first stands for them all.
        if !self.graph.follows_sibling(value) {
            self.pin_arguments(node);
            for user in uses {
                self.add_to_kernel(value, user);
            }
        }
        materialisation
    }

    fn record_if_streamed(&mut self, value: Value, uses: &[FusedUse]) {
        let streams = |it: &FusedUse| !(it.is_repeated || it.feeds_contraction || it.is_displaced);
        if uses.iter().all(streams)
            && !self.must_be_stored.contains(&value)
            && let Some(depth) = uses.iter().map(|it| it.depth).max()
        {
            self.streamed.insert(value, depth);
        }
    }

    /// Whether `value` should be computed in each of the kernels that use it.
    fn should_fuse(&self, value: Value, uses: &[FusedUse]) -> bool {
        let node = &self.graph[value];
        if node.op.compound().is_some() {
            // An operation with a body may have several results, and takes no epilogue here.
            return false;
        }
        if node.args.is_empty() {
            return true;
        }
        if !self.fits(node, uses) {
            return false;
        }
        if node.op.is_free() {
            // A product can write its result in either order, so it takes the one that the next
            // contraction can copy in whole vectors.
            let is_better_stored = uses.iter().any(|it| it.feeds_contraction)
                && self.uses.is_result_layout(node)
                && has_aligned_rows(&node.ty)
                && !has_aligned_rows(&self.graph[node.args[0]].ty);
            return !is_better_stored;
        }

        if let [only] = uses {
            if is_hero(&node.op) {
                // What follows a hero becomes its epilogue, which runs where each result is.
                return only.path == IndexPath::OUTPUT
                    && !self.kernels[only.kernel.index()].has_hero
                    && !projections::would_serialise(self.graph, value, only.kernel);
            }
            // Padding is only a guard on a load, so even a contraction can take it.
            if matches!(node.op, Op::Movement(Movement::Pad(_))) {
                return true;
            }
        }
        if is_row_slice(self.graph, node)
            && uses.iter().all(|it| it.is_repeated || it.feeds_contraction)
        {
            return true;
        }
        if uses.iter().any(|it| it.feeds_contraction) {
            return false;
        }
        // Such a layer's bias is converted in the same launch as its weights, and cuBLASLt can then add it.
        if let [only @ FusedUse { is_repeated: true, .. }] = uses
            && self.kernels[only.kernel.index()].has_converted_weights
            && is_narrowed_argument(self.graph, value)
        {
            return false;
        }
        let is_evaluated_once = matches!(uses, [only] if !only.is_repeated);
        is_evaluated_once || self.costs[value.index()] <= MAX_RECOMPUTED_COST
    }

    /// Whether each kernel in `uses` has room for `node`.
    fn fits(&self, node: &Node, uses: &[FusedUse]) -> bool {
        let has_room = uses.chunk_by(|a, b| a.kernel == b.kernel).all(|in_kernel| {
            let contents = self.kernels[in_kernel[0].kernel.index()];
            let added_code = code_size(node).saturating_mul(in_kernel.len() as u32);
            let code = contents.code_size.saturating_add(added_code);
            contents.inputs + added_inputs(node) * in_kernel.len() <= MAX_INPUTS
                && code <= code_limit(node, &self.options.device)
        });
        has_room && uses.iter().all(|it| it.depth <= MAX_DEPTH)
    }

    /// Marks the arguments that `node` needs in memory.
    fn pin_arguments(&mut self, node: &Node) {
        let graph = self.graph;
        let stored = stored_args(node);
        self.must_be_stored.extend(stored);

        // A scatter can update its operand in place only if it does not read that too. So indices
        // and updates that come from the operand are computed first, if they are the smaller copy.
        if let &[operand] = stored {
            for &arg in &node.args[stored.len()..] {
                let is_small = graph[arg].ty.len() <= graph[operand].ty.len() / 2;
                if is_small && depends_nearby(graph, arg, |source| source == operand) {
                    self.must_be_stored.insert(arg);
                }
            }
        }
    }

    fn add_to_kernel(&mut self, value: Value, user: FusedUse) {
        let node = &self.graph[value];
        let contents = &mut self.kernels[user.kernel.index()];
        contents.has_hero |= is_hero(&node.op);
        contents.has_converted_weights |= matches!(node.op, Op::Dot(_))
            && node.args.iter().any(|&arg| is_narrowed_argument(self.graph, arg));
        contents.inputs += added_inputs(node);
        contents.code_size = contents.code_size.saturating_add(code_size(node));
        for position in stored_args(node).len()..node.args.len() {
            self.uses.propagate(user, value, position);
        }
    }
}

/// Whether `value` converts an array that is given to a narrower type.
fn is_narrowed_argument(graph: &Graph, value: Value) -> bool {
    let Node { op: Op::Elementwise(Elementwise::Convert(to)), args, .. } = &graph[value] else {
        return false;
    };
    let source = &graph[args[0]];
    is_given(&source.op) && to.bytes() < source.ty.dtype.bytes()
}

/// Whether each row of an array is a whole number of 16-byte vectors.
fn has_aligned_rows(ty: &Type) -> bool {
    let row_len = ty.shape.iter().rfind(|&&size| size > 1);
    row_len.is_some_and(|len| (len * ty.dtype.bytes()).is_multiple_of(16))
}

/// How many more arrays a kernel may read once `node` is inside it: its arguments, for its result.
fn added_inputs(node: &Node) -> usize {
    node.args.len().saturating_sub(1)
}

/// Whether `node` is one dynamic slice of whole rows of an array that is in memory, as a layer's
/// weights are in a scan over layers. A contraction can copy that as fast as it would the array.
fn is_row_slice(graph: &Graph, node: &Node) -> bool {
    let (Op::Gather(gather), &[operand, indices]) = (&node.op, &node.args[..]) else {
        return false;
    };
    let keeps_rows = gather.sizes.last() == graph[operand].ty.shape.last();
    let is_one_slice = graph[indices].ty.len() == gather.slices.starts.len();

    let mut viewed = operand;
    while graph[viewed].op.is_free()
        && let &[source] = &graph[viewed].args[..]
    {
        viewed = source;
    }
    let is_in_memory = is_given(&graph[viewed].op) || is_control(&graph[viewed].op);
    keeps_rows && is_one_slice && is_in_memory
}
