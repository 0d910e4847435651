//! Orders fusions so that arrays die early, which lowers the peak of memory.
//!
//! The graph's own order is nearly right: it has the backward pass run layer by layer, as its author
//! wrote it. But a fusion stands where its last operation does. A weight's gradient that is fused
//! with its update runs after the whole backward pass, and keeps two activations alive until then.
//!
//! So this is list scheduling with one rule: a fusion runs before its turn as soon as that takes no
//! more memory than it frees.

use crate::analysis::{is_control, is_given};
use crate::fusion::Fusion;
use crate::ops::{Call, Compound, Op};
use crate::{Graph, Value};
use foldhash::{HashMap, HashSet};
use std::collections::BTreeSet;

/// A fusion that takes only this much runs early too, since one that frees memory may wait for it.
const NEGLIGIBLE_BYTES: usize = 4 << 10;
/// The graph's order puts like work together, which saves launches. It is given up only for a
/// saving of one part in this many.
const MIN_SAVING_FRACTION: usize = 128;

/// `fusions` in the order of the rule above, if that lowers the peak.
pub(super) fn order_for_memory(graph: &Graph, fusions: Vec<Fusion>) -> Vec<Fusion> {
    let flow = DataFlow::new(graph, &fusions);
    let given = Run::new(&flow).finish(Hoisting::Never);
    let eager = Run::new(&flow).finish(Hoisting::WhenFree);
    if eager.peak_bytes >= given.peak_bytes - given.peak_bytes / MIN_SAVING_FRACTION {
        return fusions;
    }
    let order = eager.order;
    let mut fusions = Vec::from_iter(fusions.into_iter().map(Some));
    order.into_iter().filter_map(|number| fusions[number].take()).collect()
}

/// What a fusion means for memory. An array that went through a barrier has its earlier name.
#[derive(Default)]
struct Task {
    reads: BTreeSet<Value>,
    writes: Vec<Value>,
    /// The parameters whose memory its outputs may take over, once nothing else reads those.
    overwrites: BTreeSet<Value>,
    /// Whether it is a barrier, or running it early would take a copy or a wait for a collective.
    keeps_its_turn: bool,
    producer_count: usize,
    consumers: Vec<usize>,
}

/// Tasks are known by the positions of their fusions.
struct DataFlow<'g> {
    graph: &'g Graph,
    tasks: Vec<Task>,
    readers: HashMap<Value, Vec<usize>>,
    /// The outputs of the graph, each with a position at which it is returned.
    returned: HashMap<Value, usize>,
}

impl<'g> DataFlow<'g> {
    fn new(graph: &'g Graph, fusions: &[Fusion]) -> Self {
        let mut aliases = HashMap::<Value, Value>::default();
        for (value, node) in graph.nodes() {
            if let Op::Compound(compound, position) = &node.op
                && **compound == Compound::Call(Call::OptimizationBarrier)
            {
                let arg = node.args[*position];
                aliases.insert(value, aliases.get(&arg).copied().unwrap_or(arg));
            }
        }
        let array = |value: &Value| aliases.get(value).copied().unwrap_or(*value);
        let returned = HashMap::from_iter(graph.outputs.iter().map(array).zip(0..));
        let parameters = graph.nodes().take(graph.parameters().count());
        let parameters = Vec::from_iter(parameters.map(|(value, _)| value));

        let mut flow = Self { graph, tasks: Vec::new(), readers: HashMap::default(), returned };
        let mut producer_of = HashMap::<Value, usize>::default();
        for (number, Fusion { inputs, outputs, .. }) in fusions.iter().enumerate() {
            let producers =
                HashSet::<_>::from_iter(inputs.iter().filter_map(|it| producer_of.get(it)));
            for &&producer in &producers {
                flow.tasks[producer].consumers.push(number);
            }
            let root = &graph[outputs[0]].op;
            let mut task = Task {
                reads: inputs.iter().map(array).collect(),
                writes: outputs.iter().copied().filter(|it| !aliases.contains_key(it)).collect(),
                keeps_its_turn: is_control(root)
                    || inputs.iter().any(|&input| graph[input].op.collective().is_some())
                    || matches!(root.compound(), Some(Compound::Scatter(_))),
                producer_count: producers.len(),
                ..Task::default()
            };
            // A new weight replaces one that it is computed from, and the next state of a loop
            // replaces the parameter at its own position.
            for output in outputs {
                let Some(&position) = flow.returned.get(output) else { continue };
                for &old in task.reads.iter().chain(parameters.get(position)) {
                    if old.index() < parameters.len() && graph[old].ty == graph[*output].ty {
                        task.overwrites.insert(old);
                    }
                }
            }
            for &read in &task.reads {
                flow.readers.entry(read).or_default().push(number);
            }
            producer_of.extend(outputs.iter().map(|&output| (output, number)));
            flow.tasks.push(task);
        }
        flow
    }

    /// The bytes that `arrays` take in the arena. Arguments and results are there throughout.
    fn arena_bytes<'a>(&self, arrays: impl IntoIterator<Item = &'a Value>) -> usize {
        let is_temporary = |array: &&Value| {
            !is_given(&self.graph[**array].op) && !self.returned.contains_key(array)
        };
        let sizes = arrays.into_iter().filter(is_temporary).map(|&it| self.graph[it].ty.bytes());
        sizes.fold(0, usize::saturating_add)
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Hoisting {
    Never,
    WhenFree,
}

/// A simulation of the tasks in some order.
struct Run<'a> {
    flow: &'a DataFlow<'a>,
    order: Vec<usize>,
    has_run: Vec<bool>,
    pending_producers: Vec<usize>,
    pending_readers: HashMap<Value, usize>,
    /// The tasks for which something has changed since they were last considered for hoisting.
    candidates: BTreeSet<usize>,
    live_bytes: usize,
    peak_bytes: usize,
}

impl<'a> Run<'a> {
    fn new(flow: &'a DataFlow<'a>) -> Self {
        Self {
            flow,
            order: Vec::new(),
            has_run: vec![false; flow.tasks.len()],
            pending_producers: flow.tasks.iter().map(|task| task.producer_count).collect(),
            pending_readers: flow.readers.iter().map(|(&array, all)| (array, all.len())).collect(),
            candidates: (0..flow.tasks.len()).collect(),
            live_bytes: 0,
            peak_bytes: 0,
        }
    }

    fn finish(mut self, hoisting: Hoisting) -> Self {
        for next in 0..self.flow.tasks.len() {
            while hoisting == Hoisting::WhenFree
                && let Some(candidate) = self.candidates.pop_first()
            {
                if self.should_hoist(candidate) {
                    self.run(candidate);
                }
            }
            if !self.has_run[next] {
                self.run(next);
            }
        }
        self
    }

    fn should_hoist(&self, number: usize) -> bool {
        let task = &self.flow.tasks[number];
        if self.has_run[number] || self.pending_producers[number] > 0 || task.keeps_its_turn {
            return false;
        }
        let has_no_other_reader = |array: &&Value| {
            let readers = self.pending_readers.get(array).copied().unwrap_or(0);
            readers == usize::from(task.reads.contains(array))
        };
        let freed = self.flow.arena_bytes(task.reads.iter().filter(has_no_other_reader));
        self.flow.arena_bytes(&task.writes).saturating_sub(freed) <= NEGLIGIBLE_BYTES
            && task.overwrites.iter().all(|array| has_no_other_reader(&array))
    }

    fn run(&mut self, number: usize) {
        let flow = self.flow;
        let task = &flow.tasks[number];
        self.order.push(number);
        self.has_run[number] = true;
        self.live_bytes = self.live_bytes.saturating_add(flow.arena_bytes(&task.writes));
        self.peak_bytes = self.peak_bytes.max(self.live_bytes);

        for array in &task.reads {
            let pending = self.pending_readers.entry(*array).or_default();
            *pending -= 1;
            match *pending {
                0 => self.live_bytes = self.live_bytes.saturating_sub(flow.arena_bytes([array])),
                1 => self.candidates.extend(&flow.readers[array]),
                _ => {}
            }
        }
        for &consumer in &task.consumers {
            self.pending_producers[consumer] -= 1;
            if self.pending_producers[consumer] == 0 {
                self.candidates.insert(consumer);
            }
        }
    }
}
