//! Rematerialisation: the readers of an array compute it again, if that is cheaper than storing it.
//!
//! [Roots](super::roots) are chosen before anything is known of what the kernels will read anyway,
//! so a value with several uses is stored unless it is cheap from the graph's arguments. Once the
//! kernels are known, each stored value is tried against the arrays that it is computed from. In a
//! batch norm, with `[..]` for what is in memory:
//!
//! ```text
//! before   [x: bf16] ─ x − mean ─ [centred: f32] ─┬─ scale, shift ─ [y]
//!                                                 └─ gradient of the scale
//! after    [x: bf16] ─┬─ x − mean ─ scale, shift ─ [y]
//!                     └─ x − mean ─ gradient of the scale
//! ```
//!
//! The writer may also store an earlier value in its place, such as a product before it is widened.
//! This is a local search for the minimum cut of He and Yu, "Transcending Runtime-Memory Tradeoffs
//! in Checkpointing by being Fusion Aware" (MLSys 2023). It adds no kernel, repeats no hero, and
//! leaves in memory each operand of a contraction.

use super::cost::{operation_cost, work_per_byte};
use super::merge::MAX_NODES;
use super::roots::Roots;
use super::space::IterationSpace;
use super::uses::{MAX_DEPTH, RESHAPE_DEPTH};
use super::{FusionPiece, MAX_OPERANDS};
use crate::analysis::is_given;
use crate::ops::{Movement, Op};
use crate::{DeviceInfo, Graph, Value};
use foldhash::{HashMap, HashSet};
use std::collections::BTreeSet;

/// A smaller array costs nothing worth saving.
const MIN_BYTES: usize = 1 << 10;
/// Bounds the nodes that are visited for one array.
const MAX_RECIPE_NODES: usize = 64;
/// Bounds the earlier values that are tried in the place of one array.
const MAX_SUBSTITUTES: usize = 8;
/// One change can make another pay, for an array that has been tried already.
const MAX_ROUNDS: usize = 3;
/// An array that is read within this many kernels adds little to the peak of memory.
const SHORT_LIFE: usize = 4;
/// A change must gain this fraction of the array's size in traffic and memory together.
const MIN_GAIN_FRACTION: i128 = 4;
/// It may lose this fraction in either, as it does when a reader takes on a vector of means.
const MAX_LOSS_FRACTION: i128 = 16;

/// `pieces`, which are in an order in which they can run, with fewer or narrower arrays between
/// them.
pub(super) fn recompute(
    graph: &Graph,
    roots: &Roots,
    pieces: Vec<FusionPiece>,
    device: &DeviceInfo,
) -> Vec<FusionPiece> {
    let mut search = Search::new(graph, roots, pieces, device);
    for _ in 0..MAX_ROUNDS {
        let mut has_changed = false;
        for (value, _) in graph.nodes() {
            if let Some(recipe) = search.best_recipe(value) {
                search.apply(value, &recipe);
                has_changed = true;
            }
        }
        if !has_changed {
            break;
        }
    }
    search.pieces.into_iter().filter(|piece| !piece.outputs.is_empty()).collect()
}

/// A way for the readers of an array to compute it.
#[derive(Default)]
struct Recipe {
    /// What they read in its place. The array's writer reads or computes each of these.
    sources: BTreeSet<Value>,
    /// The work for one element.
    cost: usize,
    nodes: usize,
    /// A bound on what it adds to the [depth](super::uses::FusedUse::depth) of a use.
    depth: u32,
    /// Whether it reads any source through a slice or a concatenation.
    is_displaced: bool,
}

/// Pieces are known by their positions.
struct Search<'a> {
    graph: &'a Graph,
    roots: &'a Roots<'a>,
    work_per_byte: usize,
    pieces: Vec<FusionPiece>,
    spaces: Vec<IterationSpace>,
    writer_of: HashMap<Value, usize>,
    readers_of: HashMap<Value, BTreeSet<usize>>,
    /// [`Roots::streamed`], kept up to date.
    streamed: HashMap<Value, u32>,
}

impl<'a> Search<'a> {
    fn new(
        graph: &'a Graph,
        roots: &'a Roots,
        pieces: Vec<FusionPiece>,
        device: &DeviceInfo,
    ) -> Self {
        let mut search = Self {
            graph,
            roots,
            work_per_byte: work_per_byte(device),
            spaces: pieces.iter().map(|piece| IterationSpace::of_merged(&piece.graph)).collect(),
            pieces,
            writer_of: HashMap::default(),
            readers_of: HashMap::default(),
            streamed: roots.streamed.clone(),
        };
        for number in 0..search.pieces.len() {
            search.register(number);
        }
        search
    }

    fn register(&mut self, number: usize) {
        let piece = &self.pieces[number];
        self.writer_of.extend(piece.outputs.iter().map(|&output| (output, number)));
        for &input in &piece.inputs {
            self.readers_of.entry(input).or_default().insert(number);
        }
    }

    fn bytes(&self, value: Value) -> i128 {
        self.graph[value].ty.bytes() as i128
    }

    fn last_reader(&self, value: Value) -> Option<usize> {
        self.readers_of.get(&value)?.last().copied()
    }

    /// The recipe for `value` that gains the most, if any gains enough.
    fn best_recipe(&self, value: Value) -> Option<Recipe> {
        let &writer = self.writer_of.get(&value)?;
        let &depth = self.streamed.get(&value)?;
        let readers = self.readers_of.get(&value)?;
        let is_open = |&piece: &usize| {
            self.spaces[piece] != IterationSpace::Closed
                && self.pieces[piece].graph.nodes().len() <= MAX_NODES
        };
        if self.graph[value].ty.bytes() < MIN_BYTES || !readers.iter().chain([&writer]).all(is_open)
        {
            return None;
        }

        let substitutes = self.substitutes(value, writer).into_iter().map(Some);
        let recipes = [None].into_iter().chain(substitutes);
        let recipes = recipes.filter_map(|substitute| self.recipe(value, writer, substitute));
        let fits = |recipe: &Recipe| {
            let has_room = |&piece: &usize| {
                let FusionPiece { graph, inputs, outputs, .. } = &self.pieces[piece];
                inputs.len() + outputs.len() + recipe.sources.len() < MAX_OPERANDS
                    && graph.nodes().len() + recipe.nodes <= MAX_NODES
            };
            depth + recipe.depth <= MAX_DEPTH && readers.iter().chain([&writer]).all(has_room)
        };
        let rated =
            recipes.filter(fits).filter_map(|it| Some((self.gain(value, writer, &it)?, it)));
        rated.min_by_key(|(gain, recipe)| (-gain, recipe.cost)).map(|(_, recipe)| recipe)
    }

    /// The values that `writer` could store in the place of `value`: no wider ones that it has on
    /// the way there, at the same position.
    fn substitutes(&self, value: Value, writer: usize) -> Vec<Value> {
        let graph = self.graph;
        let mut substitutes = Vec::new();
        let mut ancestors = vec![value];
        let mut next = 0;
        while let Some(&ancestor) = ancestors.get(next)
            && ancestors.len() < MAX_RECIPE_NODES
            && substitutes.len() < MAX_SUBSTITUTES
        {
            next += 1;
            let node = &graph[ancestor];
            if ancestor != value {
                if self.is_in_memory_at(writer, ancestor) {
                    continue;
                }
                // A product may write its result transposed. No other view is worth storing.
                let is_transposed = matches!(node.op, Op::Movement(Movement::Transpose(_)));
                if (is_transposed || !node.op.is_free())
                    && self.bytes(ancestor) <= self.bytes(value)
                    && self.can_store(writer, ancestor)
                {
                    substitutes.push(ancestor);
                }
            }
            if matches!(node.op, Op::Elementwise(_) | Op::Movement(Movement::Reshape(_))) {
                for arg in &node.args {
                    if !ancestors.contains(arg) {
                        ancestors.push(*arg);
                    }
                }
            }
        }
        substitutes
    }

    /// Whether `value` is in memory once `piece` has run, as one of its own operands.
    fn is_in_memory_at(&self, piece: usize, value: Value) -> bool {
        self.writer_of.get(&value) == Some(&piece)
            || self.readers_of.get(&value).is_some_and(|readers| readers.contains(&piece))
            || is_given(&self.graph[value].op)
    }

    /// Whether `piece`, which computes `value`, can make that an output.
    fn can_store(&self, piece: usize, value: Value) -> bool {
        !self.writer_of.contains_key(&value)
            && self.spaces[piece].position(self.graph[value].ty.len()).is_some()
    }

    /// How to compute `value` by elementwise work and slices from what `writer` has in memory, from the
    /// `substitute`, and from any statistics of rows that `writer` could store too.
    fn recipe(&self, value: Value, writer: usize, substitute: Option<Value>) -> Option<Recipe> {
        let len = self.graph[value].ty.len();
        let mut recipe = Recipe::default();
        let mut visited = HashSet::default();
        let mut stack = vec![value];
        while let Some(next) = stack.pop() {
            if !visited.insert(next) {
                continue;
            }
            let node = &self.graph[next];
            let is_statistic =
                node.ty.len() < len && self.roots.is_stored(next) && self.can_store(writer, next);
            let is_source = Some(next) == substitute || self.is_in_memory_at(writer, next);
            if next != value && (is_source || is_statistic) {
                recipe.sources.insert(next);
                continue;
            }
            recipe.depth += match node.op {
                Op::Movement(Movement::Reshape(_)) if node.ty.len() >= len => RESHAPE_DEPTH,
                Op::Movement(Movement::Reshape(_) | Movement::Broadcast { .. })
                | Op::Movement(Movement::Slice(_) | Movement::Concatenate(_))
                | Op::Elementwise(_)
                | Op::Constant(_)
                | Op::Iota(..) => 1,
                Op::Movement(_)
                | Op::Parameter(_)
                | Op::Reduce(_)
                | Op::Pool(_)
                | Op::Dot(_)
                | Op::Conv(_)
                | Op::Gather(_)
                | Op::Compound(..) => return None,
            };
            if visited.len() > MAX_RECIPE_NODES {
                return None;
            }
            recipe.is_displaced |=
                matches!(node.op, Op::Movement(Movement::Slice(_) | Movement::Concatenate(_)));
            recipe.cost += operation_cost(&node.op) as usize;
            stack.extend(&node.args);
        }
        recipe.nodes = visited.len();
        Some(recipe)
    }

    /// The bytes of traffic and of memory that `recipe` saves, if they are worth its work.
    fn gain(&self, value: Value, writer: usize, recipe: &Recipe) -> Option<i128> {
        let bytes = self.bytes(value);
        let readers = &self.readers_of[&value];
        let &end = readers.last()?;

        let mut traffic = bytes * (1 + readers.len() as i128);
        let mut memory = bytes;
        for &source in &recipe.sources {
            let accesses = readers.iter().chain([&writer]);
            let new_accesses = accesses.filter(|&&piece| {
                let reads = self.readers_of.get(&source).is_some_and(|all| all.contains(&piece));
                !reads && self.writer_of.get(&source) != Some(&piece)
            });
            traffic -= self.bytes(source) * new_accesses.count() as i128;

            let last_reader = self.last_reader(source);
            if last_reader < Some(end) {
                // A scatter or a loop that was the last to read it may be updating it in place.
                if last_reader.is_some_and(|piece| self.spaces[piece] == IterationSpace::Closed) {
                    return None;
                }
                memory -= self.bytes(source);
            }
        }
        traffic += self.bytes_no_longer_read(writer, &self.new_outputs(value, writer, recipe));

        let is_long_lived = end - writer > SHORT_LIFE;
        let gain = traffic + if is_long_lived { memory } else { 0 };
        let work = recipe.cost as i128 * readers.len() as i128 * self.graph[value].ty.len() as i128;
        let is_worthwhile = gain >= bytes / MIN_GAIN_FRACTION
            && traffic.min(memory) >= -bytes / MAX_LOSS_FRACTION
            && work <= gain * self.work_per_byte as i128;
        is_worthwhile.then_some(gain)
    }

    /// What `writer` stores once the readers of `value` follow `recipe`.
    fn new_outputs(&self, value: Value, writer: usize, recipe: &Recipe) -> Vec<Value> {
        let mut outputs = BTreeSet::from_iter(self.pieces[writer].outputs.iter().copied());
        outputs.remove(&value);
        outputs.extend(recipe.sources.iter().filter(|&&it| !self.is_in_memory_at(writer, it)));
        outputs.into_iter().collect()
    }

    /// The size of the inputs that `piece` would not need for these `outputs`.
    fn bytes_no_longer_read(&self, piece: usize, outputs: &[Value]) -> i128 {
        let mut unread = HashSet::<&Value>::from_iter(&self.pieces[piece].inputs);
        let mut visited = HashSet::default();
        let mut stack = outputs.to_vec();
        while let Some(value) = stack.pop() {
            if visited.insert(value) && !unread.remove(&value) {
                stack.extend(&self.graph[value].args);
            }
        }
        unread.into_iter().map(|&input| self.bytes(input)).sum()
    }

    fn apply(&mut self, value: Value, recipe: &Recipe) {
        let writer = self.writer_of[&value];
        let depth = self.streamed[&value] + recipe.depth;
        for &source in &recipe.sources {
            let is_new = !self.is_in_memory_at(writer, source);
            if recipe.is_displaced || self.graph[source].ty.len() < self.graph[value].ty.len() {
                self.streamed.remove(&source);
            } else if is_new {
                self.streamed.insert(source, depth);
            } else if let Some(known) = self.streamed.get_mut(&source) {
                *known = depth.max(*known);
            }
        }

        let outputs = self.new_outputs(value, writer, recipe);
        self.writer_of.remove(&value);
        self.rebuild(writer, outputs, self.pieces[writer].inputs.iter().copied().collect());
        for reader in self.readers_of.remove(&value).unwrap_or_default() {
            let mut available = recipe.sources.clone();
            available.extend(self.pieces[reader].inputs.iter().filter(|&&input| input != value));
            self.rebuild(reader, self.pieces[reader].outputs.clone(), available);
        }
    }

    /// Makes `piece` compute `outputs` from those of the `available` arrays that it needs.
    fn rebuild(&mut self, piece: usize, outputs: Vec<Value>, available: BTreeSet<Value>) {
        for input in &self.pieces[piece].inputs {
            if let Some(readers) = self.readers_of.get_mut(input) {
                readers.remove(&piece);
            }
        }
        let (graph, inputs) = self.graph.extract(&outputs, |value| available.contains(&value));
        self.pieces[piece] = FusionPiece { graph, inputs, outputs };
        self.register(piece);
    }
}
