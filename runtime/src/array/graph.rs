//! Between nodes and the compiler's graphs, in both directions, and the running of nodes.

use super::{Node, State};
use crate::backend::{Buffer, Sink};
use crate::{Code, Device, Diagnostic, Result, lock};
use minxla_compiler::ops::Op;
use minxla_compiler::{Graph, Literal};
use std::cell::Cell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

/// A chain of pending operations is computed once it is this long, so that it cannot grow for ever.
/// It goes on to the second length while its end is a view or is large.
const LONGEST: [usize; 2] = [1024, 4096];

/// An array of up to this many bytes is always worth keeping.
const SMALL: usize = 64 << 20;

pub(crate) type Nodes = Vec<Arc<Node>>;

thread_local! {
    static RECORDINGS: Cell<usize> = const { Cell::new(0) };
}

/// While one lives, this thread is in a function that is being transformed, and computes only what
/// is read.
pub(crate) struct Recording {
    /// Every node made since has at least this number.
    pub first: u64,
}

impl Recording {
    pub fn start() -> Self {
        RECORDINGS.set(RECORDINGS.get() + 1);
        Self { first: next_number() }
    }

    /// Whether work on `nodes` must wait.
    pub fn defers(nodes: &[Arc<Node>]) -> bool {
        RECORDINGS.get() > 0 || nodes.iter().any(|node| node.traced)
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        RECORDINGS.set(RECORDINGS.get() - 1);
    }
}

/// A number above that of every node so far.
pub(super) fn next_number() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// The one device that some of `nodes` or `known` are tied to, if any is.
fn common_device<'a>(nodes: &'a [Arc<Node>], known: Option<&'a Device>) -> Result<Option<Device>> {
    let mut devices = nodes.iter().filter_map(|node| node.device.as_ref()).chain(known);
    let first = devices.next();
    match first.zip(devices.find(|&other| Some(other) != first)) {
        None => Ok(first.cloned()),
        Some((a, b)) => {
            let message = format!("the arrays are on two devices: {a} and {b}");
            Err(Diagnostic::new(Code::InvalidOperation, message)
                .with_evidence("each `Device::open` gives a device of its own")
                .with_fix("move one with `to_device`, outside any `jit` or `grad`"))
        }
    }
}

/// The device that work on `nodes` runs on, and whether they or `known` tie it to that.
pub(crate) fn placement(nodes: &[Arc<Node>], known: Option<&Device>) -> Result<(Device, bool)> {
    match common_device(nodes, known)? {
        Some(device) => Ok((device, true)),
        None => Ok((Device::global()?, false)),
    }
}

/// The nodes that compute `graph` on `args`, tied to `device` as well as to theirs.
pub(crate) fn replay(graph: &Graph, args: &[Arc<Node>], device: Option<&Device>) -> Result<Nodes> {
    let device = common_device(args, device)?;
    let results = graph.interpret(args, |_, node, args| {
        Node::new(node.ty.clone(), device.clone(), State::Pending(node.op.clone(), args.to_vec()))
    });
    let is_overdue = |node: &Arc<Node>, share: usize| {
        let depth = node.depth.load(Ordering::Relaxed) * share;
        depth >= LONGEST[0]
            && matches!(&*lock(&node.state), State::Pending(op, _)
                if depth >= LONGEST[1] || !op.is_free() && node.ty.bytes() <= SMALL)
    };
    if results.iter().any(|it| is_overdue(it, 1)) && !Recording::defers(&results) {
        // Part of the chain may have been computed since. If less than half, it is not worth waiting.
        for (node, _, args) in walk(&results, 0).0.into_values() {
            node.depth.store(Node::depth_after(&args), Ordering::Relaxed);
        }
        if results.iter().any(|it| is_overdue(it, 2)) {
            evaluate(&results, &placement(&results, None)?.0)?;
        }
    }
    Ok(results)
}

/// A pending node, with its operation and its arguments.
type PendingNode = (Arc<Node>, Op, Nodes);
/// Nodes by their numbers.
type Numbered<T> = BTreeMap<u64, T>;

/// The pending nodes that `outputs` need, down to the number `first`, and the nodes that those stop at.
fn walk(outputs: &[Arc<Node>], first: u64) -> (Numbered<PendingNode>, Numbered<Arc<Node>>) {
    let (mut pending, mut leaves, mut stack) = (BTreeMap::new(), BTreeMap::new(), outputs.to_vec());
    while let Some(node) = stack.pop() {
        if pending.contains_key(&node.number) || leaves.contains_key(&node.number) {
            continue;
        }
        match node.state() {
            State::Pending(op, args) if node.number >= first => {
                stack.extend(args.iter().cloned());
                pending.insert(node.number, (node, op, args));
            }
            _ => drop(leaves.insert(node.number, node)),
        }
    }
    (pending, leaves)
}

/// Some nodes as a graph.
pub(crate) struct Flattened {
    /// Its parameters are the given ones and then `leaves`.
    pub graph: Graph,
    pub leaves: Vec<Arc<Node>>,
    pub device: Option<Device>,
}

impl Flattened {
    /// Takes in the pending nodes that `outputs` need, down to the number `first`.
    pub fn new(outputs: &[Arc<Node>], parameters: &[Arc<Node>], first: u64) -> Result<Self> {
        let (pending, mut leaves) = walk(outputs, first);
        parameters.iter().for_each(|parameter| drop(leaves.remove(&parameter.number)));
        let leaves: Vec<_> = leaves.into_values().collect();

        let (mut graph, mut values) = (Graph::default(), HashMap::new());
        for node in parameters.iter().chain(&leaves) {
            values.insert(node.number, graph.push(Op::Parameter(node.ty.clone()), &[])?);
        }
        for (number, (node, op, args)) in pending {
            let _scope = node.source.enter();
            let args: Vec<_> = args.iter().map(|arg| values[&arg.number]).collect();
            values.insert(number, graph.push(op, &args)?);
        }
        graph.outputs = outputs.iter().map(|output| values[&output.number]).collect();
        Ok(Self { graph, leaves, device: common_device(outputs, None)? })
    }
}

/// Computes those of `nodes` that are pending, together.
pub(crate) fn evaluate(nodes: &[Arc<Node>], device: &Device) -> Result<()> {
    let pending: Vec<_> = nodes.iter().filter(|node| node.is_pending()).cloned().collect();
    if pending.is_empty() {
        return Ok(());
    }
    if let Some(node) = pending.iter().find(|node| node.traced) {
        return node.literal().map(drop);
    }
    let pending = with_shared(pending);
    let Flattened { graph, leaves, .. } = Flattened::new(&pending, &[], 0)?;
    let inputs = leaves.iter().map(|leaf| leaf.buffer(device)).collect::<Result<Vec<_>>>()?;
    for (node, buffer) in pending.iter().zip(device.run(&graph, inputs, || device.compile(&graph))?)
    {
        node.settle(buffer, device);
    }
    Ok(())
}

/// `wanted`, and the nodes on the way that are about to be computed for a second time.
///
/// A loop that reads only part of its state, such as a loss or one half of a split key, would
/// otherwise run its whole history at each step. What is merely a view, or is far larger than the
/// result, is not worth keeping, and what it comes from is kept in its place.
fn with_shared(mut wanted: Vec<Arc<Node>>) -> Vec<Arc<Node>> {
    let most = wanted.iter().map(|node| node.ty.bytes()).fold(SMALL, usize::max);
    let (mut stack, mut seen) = (wanted.clone(), HashSet::new());
    wanted.iter().for_each(|node| node.has_run.store(false, Ordering::Relaxed));
    while let Some(node) = stack.pop() {
        let (true, State::Pending(op, args)) = (seen.insert(node.number), node.state()) else {
            continue;
        };
        if node.has_run.swap(true, Ordering::Relaxed) && !op.is_free() && node.ty.bytes() <= most {
            wanted.push(node);
        } else {
            stack.extend(args);
        }
    }
    wanted
}

/// The elements of a node that has been computed.
enum Contents {
    Host(Literal),
    Resident(Arc<Buffer>),
}

impl Node {
    /// Keeps `buffer`, unless another thread has left one on `device`, whose address may be lent out.
    /// Returns the one that it keeps.
    fn settle(&self, buffer: Arc<Buffer>, device: &Device) -> Arc<Buffer> {
        let mut state = lock(&self.state);
        if let State::Resident(first) = &*state
            && device.holds(first)
        {
            return first.clone();
        }
        let old = std::mem::replace(&mut *state, State::Resident(buffer.clone()));
        // The old state is dropped outside the lock, since that can free a whole graph.
        drop((state, old));
        self.depth.store(0, Ordering::Relaxed);
        buffer
    }

    /// Its elements on `device`, which they move to if they are elsewhere.
    pub fn buffer(self: &Arc<Self>, device: &Device) -> Result<Arc<Buffer>> {
        match self.state() {
            State::Resident(buffer) if device.holds(&buffer) => Ok(buffer),
            _ => Ok(self.settle(Arc::new(device.adopt(self.literal()?)?), device)),
        }
    }

    /// Its elements on the host.
    pub fn literal(self: &Arc<Self>) -> Result<Literal> {
        match self.contents()? {
            Contents::Host(literal) => Ok(literal),
            Contents::Resident(buffer) => buffer.download(&self.ty),
        }
    }

    /// Gives `sink` the bytes of its elements, with no copy of them all on the way.
    pub fn read(self: &Arc<Self>, sink: Sink) -> Result<()> {
        match self.contents()? {
            Contents::Host(literal) => sink(literal.bytes()),
            Contents::Resident(buffer) => buffer.read(sink)?,
        }
        Ok(())
    }

    /// Computes it, if it is pending.
    fn contents(self: &Arc<Self>) -> Result<Contents> {
        match self.state() {
            State::Host(literal) => Ok(Contents::Host(literal)),
            State::Resident(buffer) => Ok(Contents::Resident(buffer)),
            _ if self.traced => {
                let message = format!(
                    "a {} was read that stands for an argument of a transformed function",
                    self.ty
                );
                Err(Diagnostic::new(Code::InvalidOperation, message)
                    .with_fix("return it from the function, and read it outside"))
            }
            _ => {
                let device = self.device.clone().map_or_else(Device::global, Ok)?;
                evaluate(std::slice::from_ref(self), &device)?;
                self.contents()
            }
        }
    }
}
