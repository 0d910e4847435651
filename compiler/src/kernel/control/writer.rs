//! Emits the steps that are sure to end within one launch, and the copies of the state around them.
//!
//! Every step starts and ends with all the threads past a barrier, so each sees all that came
//! before it. That holds for global memory too, since they are of one block.

use super::layout::{Home, Layout};
use super::{ArrayRole, ControlKernel, ControlStep, Task};
use crate::GpuInfo;
use crate::kernel::emit::{Emitter, Unroll};
use crate::options::BLOCK_THREADS;
use minxla_ptx::{Address, Builder, Modifier, Type, Value};

pub(super) struct Writer<'a> {
    pub kernel: &'a ControlKernel,
    pub layout: &'a Layout,
    pub gpu: GpuInfo,
}

impl Writer<'_> {
    pub fn steps(&self, b: &mut Builder, steps: &[ControlStep]) {
        for step in steps {
            self.step(b, step);
        }
    }

    pub fn step(&self, b: &mut Builder, step: &ControlStep) {
        match step {
            ControlStep::Tasks(tasks) => self.tasks(b, tasks),
            ControlStep::Repeat { count: 0, .. } => {}
            ControlStep::Repeat { count, body } => {
                b.repeat(*count as u64, |b, _| self.steps(b, body));
            }
            ControlStep::While { .. } => unreachable!("it may never end, and so can be suspended"),
            ControlStep::Case { index, branches } => {
                let chosen = self.read_branch(b, *index, branches.len());
                for (number, branch) in branches.iter().enumerate() {
                    let is_chosen = b.compare(Modifier::Eq, chosen, word(number));
                    b.when(is_chosen, |b| self.steps(b, branch));
                }
            }
        }
    }

    fn tasks(&self, b: &mut Builder, tasks: &[Task]) {
        for (number, task) in tasks.iter().enumerate() {
            let homes = task.arrays.iter().map(|&array| self.layout.homes[array]);
            let mut pointers = Vec::from_iter(homes.map(|home| self.pointer(b, home)));
            if task.code.workspace_bytes > 0 {
                pointers.push(self.pointer(b, Home::Workspace(0)));
            }
            task.code.emit(b, &pointers, number, self.gpu);
        }
        b.barrier();
    }

    pub fn pointer(&self, b: &mut Builder, home: Home) -> Value {
        let (base, offset) = match home {
            Home::Operand(position) => return b.pointer(position),
            Home::Shared(offset) => (b.shared(), offset),
            Home::Workspace(offset) => (self.workspace(b), offset),
        };
        b.add(base, Value::int(base.ty(), offset as i64))
    }

    /// Where this block's workspace starts.
    fn workspace(&self, b: &mut Builder) -> Value {
        let mut start = b.pointer(self.kernel.operands);
        if let blocks @ 2.. = self.kernel.blocks(self.gpu) {
            Emitter::run(b, self.gpu, |e| {
                let offset = e.block_index(blocks) * self.layout.workspace_bytes;
                start = e.address(start, &offset, 1).base;
            });
        }
        start
    }

    /// Loads the scalar at `home`, as it is now.
    pub fn load(&self, b: &mut Builder, home: Home, ty: Type) -> Value {
        let base = self.pointer(b, home);
        b.load((ty, 1), Address { base, offset: 0 }, None, true)[0]
    }

    /// Loads the condition in `array`. All threads have it before any can overwrite it.
    fn read_condition(&self, b: &mut Builder, array: usize, ty: Type) -> Value {
        let condition = self.load(b, self.layout.homes[array], ty);
        b.barrier();
        condition
    }

    /// The predicate that is in the array `flag`.
    pub fn read_flag(&self, b: &mut Builder, flag: usize) -> Value {
        let byte = self.read_condition(b, flag, Type::U8);
        b.compare(Modifier::Ne, byte, word(0))
    }

    /// Which of `count` branches the array `index` names. Out of range, it means the last. Read as
    /// unsigned, a negative one is out of range too.
    pub fn read_branch(&self, b: &mut Builder, index: usize, count: usize) -> Value {
        let index = self.read_condition(b, index, Type::U32);
        let is_in_range = b.compare(Modifier::Lt, index, word(count));
        b.select(is_in_range, index, word(count - 1))
    }

    /// For each part of the state that has a copy in shared memory: the operand, that copy, and its
    /// size.
    fn copies(&self) -> impl Iterator<Item = (Home, Home, usize)> {
        let arrays = self.kernel.arrays.iter().zip(&self.layout.homes);
        arrays.filter_map(|(array, &home)| match (array.role, home) {
            (ArrayRole::State(position), Home::Shared(_)) => {
                Some((Home::Operand(position), home, array.bytes))
            }
            _ => None,
        })
    }

    pub fn load_state(&self, b: &mut Builder) {
        for (operand, copy, bytes) in self.copies() {
            self.fill(b, copy, Some(operand), bytes);
        }
        b.barrier();
    }

    pub fn store_state(&self, b: &mut Builder) {
        for (operand, copy, bytes) in self.copies() {
            self.fill(b, operand, Some(copy), bytes);
        }
    }

    /// Fills the `bytes` at `to` with those at `from`, or with no source with zeros. It ends in no
    /// barrier.
    pub fn fill(&self, b: &mut Builder, to: Home, from: Option<Home>, bytes: usize) {
        let (ty, unit) = if bytes.is_multiple_of(4) { (Type::B32, 4) } else { (Type::U8, 1) };
        let count = bytes / unit;
        let copy = |e: &mut Emitter| {
            let to = self.pointer(e.b, to);
            let from = from.map(|from| self.pointer(e.b, from));
            let thread = e.thread_index(BLOCK_THREADS);
            e.repeat(count.div_ceil(BLOCK_THREADS), Unroll::Never, |e, round| {
                e.when_below(&(round * BLOCK_THREADS + &thread), count, |e, position| {
                    let mut value = word(0);
                    if let Some(from) = from {
                        let source = e.address(from, &position, unit);
                        value = e.b.load((ty, 1), source, None, true)[0];
                    }
                    let target = e.address(to, &position, unit);
                    e.b.store(ty, &[value], target, None);
                });
            });
        };
        b.isolated(|b| Emitter::run(b, self.gpu, copy));
    }
}

pub(super) fn word(value: usize) -> Value {
    Value::int(Type::U32, value as i64)
}
