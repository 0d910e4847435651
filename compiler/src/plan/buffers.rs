//! Logical buffers, which are memory that has no address yet, and the jobs that work on them.

use super::control::ControlJob;
use super::step::{Launch, Place, Step};
use crate::analysis::heroes;
use crate::fusion::FusedComputation;
use crate::{Literal, Source};
use foldhash::HashMap;
use std::collections::BTreeSet;

/// A logical buffer. They are numbered in the order in which they were made.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(super) struct BufferId(usize);

impl BufferId {
    pub fn index(self) -> usize {
        self.0
    }
}

/// What is known of where a buffer is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Storage {
    /// An input, a constant or a result of the program.
    Fixed(Place),
    /// Somewhere in the arena.
    Temporary { bytes: usize },
    /// Wherever this other buffer is.
    Alias(BufferId),
}

/// A fusion and its operands.
#[derive(Clone)]
pub(super) struct Job {
    pub fusion: FusedComputation,
    pub inputs: Vec<BufferId>,
    pub outputs: Vec<BufferId>,
    /// Buffers that must have been written before it runs, whether it reads them or not. They
    /// passed through a barrier together with one of its inputs.
    pub awaited: BTreeSet<BufferId>,
    /// That of its hero, or else of its last operation.
    pub source: Source,
}

impl Job {
    pub fn new(fusion: FusedComputation, inputs: Vec<BufferId>, outputs: Vec<BufferId>) -> Self {
        let operations = fusion.nodes().rev().filter(|(_, node)| !node.op.is_free());
        let work = heroes(&fusion).chain(operations.map(|(value, _)| value));
        let known = work.chain(fusion.outputs.clone()).find(|&it| fusion[it].source.is_known());
        let source = known.map_or_else(Source::current, |value| fusion[value].source.clone());
        Self { fusion, inputs, outputs, awaited: BTreeSet::new(), source }
    }
}

/// A step of a plan before its jobs are scheduled.
pub(super) type JobStep = Step<Job, BufferId>;

/// What a GPU is given to do.
#[derive(Clone)]
pub(super) enum Work<J> {
    /// A job, or once they are scheduled, all those that share a launch.
    Fused(J),
    Control(Box<ControlJob>),
}

/// A step of a plan whose small loops and branches have become kernels.
pub(super) type WorkStep<J> = Step<Work<J>, BufferId>;
/// A step of a plan before its buffers are assigned.
pub(super) type LaunchStep = Step<Launch<BufferId>, BufferId>;

/// Every buffer of a program. Aliases form a union-find forest.
#[derive(Default)]
pub(super) struct BufferTable {
    storage: Vec<Storage>,
    /// The value of each [`Place::Constant`].
    pub constants: Vec<Literal>,
    /// The size of each [`Place::Result`].
    pub result_bytes: Vec<usize>,
    interned_constants: HashMap<Literal, BufferId>,
}

impl BufferTable {
    pub fn ids(&self) -> impl ExactSizeIterator<Item = BufferId> + use<> {
        (0..self.storage.len()).map(BufferId)
    }

    /// What the next buffer will be called.
    pub fn next_id(&self) -> BufferId {
        BufferId(self.storage.len())
    }

    pub fn input(&mut self, position: usize) -> BufferId {
        self.add(Storage::Fixed(Place::Input(position)))
    }

    pub fn temporary(&mut self, bytes: usize) -> BufferId {
        self.add(Storage::Temporary { bytes })
    }

    /// Equal constants share one buffer, even if they are in different loops.
    pub fn constant(&mut self, literal: &Literal) -> BufferId {
        if let Some(&buffer) = self.interned_constants.get(literal) {
            return buffer;
        }
        let buffer = self.add(Storage::Fixed(Place::Constant(self.constants.len())));
        self.constants.push(literal.clone());
        self.interned_constants.insert(literal.clone(), buffer);
        buffer
    }

    fn add(&mut self, storage: Storage) -> BufferId {
        let id = self.next_id();
        self.storage.push(storage);
        id
    }

    pub fn storage(&self, buffer: BufferId) -> Storage {
        self.storage[buffer.0]
    }

    /// Puts a temporary wherever `target` is.
    pub fn alias(&mut self, temporary: BufferId, target: BufferId) {
        debug_assert!(matches!(self.storage(temporary), Storage::Temporary { .. }));
        debug_assert_ne!(self.resolve(target), temporary, "aliases must not form a cycle");
        self.storage[temporary.0] = Storage::Alias(target);
    }

    /// Takes a temporary of this size out of the arena, so that it outlives a run.
    pub fn make_result(&mut self, temporary: BufferId, bytes: usize) {
        debug_assert_eq!(self.storage(temporary), Storage::Temporary { bytes });
        self.storage[temporary.0] = Storage::Fixed(Place::Result(self.result_bytes.len()));
        self.result_bytes.push(bytes);
    }

    /// The one buffer that is no alias, among those that share the memory of `buffer`.
    pub fn resolve(&self, mut buffer: BufferId) -> BufferId {
        while let Storage::Alias(target) = self.storage(buffer) {
            buffer = target;
        }
        buffer
    }

    /// The size of `buffer`, if it is in the arena.
    pub fn arena_bytes(&self, buffer: BufferId) -> Option<usize> {
        match self.storage(buffer) {
            Storage::Temporary { bytes } => Some(bytes),
            Storage::Alias(target) => self.arena_bytes(target),
            Storage::Fixed(_) => None,
        }
    }
}
