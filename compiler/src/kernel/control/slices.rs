//! Runs the steps of a kernel on each slice of a batch, with a block for each slice at a time.
//!
//! The steps see only local arrays. A block copies its slice into those and its results out, so the
//! operands need no alignment, and the last slice may be short: the rest of it is zeros.

use super::layout::Home;
use super::writer::{Writer, word};
use crate::GpuInfo;
use crate::index::Index;
use crate::kernel::emit::{Emitter, Unroll};
use crate::options::BLOCK_THREADS;
use minxla_ptx::{Builder, Type};

/// Each block has a workspace, so there are only as many as can run at once.
const BLOCKS_PER_SM: usize = 4;

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Slicing {
    /// How many slices there are.
    pub count: usize,
    pub inputs: Vec<SlicedOperand>,
    pub outputs: Vec<SlicedOperand>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct SlicedOperand {
    /// Its position among the kernel's operands, and its whole size.
    pub operand: usize,
    pub bytes: usize,
    /// The array that holds one slice of it.
    pub array: usize,
}

impl Slicing {
    pub(super) fn blocks(&self, gpu: GpuInfo) -> usize {
        self.count.min(BLOCKS_PER_SM * gpu.sm_count)
    }

    pub(super) fn emit(&self, b: &mut Builder, writer: &Writer) {
        let blocks = self.blocks(writer.gpu);
        Emitter::run(b, writer.gpu, |e| {
            let block = e.block_index(blocks);
            e.repeat(self.count.div_ceil(blocks), Unroll::Never, |e, round| {
                e.when_below(&(round * blocks + &block), self.count, |e, slice| {
                    for &input in &self.inputs {
                        input.copy(e, writer, &slice, Direction::In);
                    }
                    e.b.barrier();
                    writer.step(e.b, &writer.kernel.root);
                    for &output in &self.outputs {
                        output.copy(e, writer, &slice, Direction::Out);
                    }
                    e.b.barrier();
                });
            });
        });
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Direction {
    In,
    Out,
}

impl SlicedOperand {
    fn copy(self, e: &mut Emitter, writer: &Writer, slice: &Index, direction: Direction) {
        let slice_bytes = writer.kernel.arrays[self.array].bytes;
        let has_words = self.bytes.is_multiple_of(4) && slice_bytes.is_multiple_of(4);
        let (ty, unit) = if has_words { (Type::B32, 4) } else { (Type::U8, 1) };
        let count = slice_bytes / unit;
        let local = writer.pointer(e.b, writer.layout.homes[self.array]);
        let whole = writer.pointer(e.b, Home::Operand(self.operand));
        let thread = e.thread_index(BLOCK_THREADS);
        e.repeat(count.div_ceil(BLOCK_THREADS), Unroll::Never, |e, round| {
            e.when_below(&(round * BLOCK_THREADS + &thread), count, |e, position| {
                let near = e.address(local, &position, unit);
                if direction == Direction::In {
                    e.b.store(ty, &[word(0)], near, None);
                }
                e.when_below(
                    &(slice.clone() * count + &position),
                    self.bytes / unit,
                    |e, position| {
                        let far = e.address(whole, &position, unit);
                        let (from, to) =
                            if direction == Direction::In { (far, near) } else { (near, far) };
                        let value = e.b.load((ty, 1), from, None, true)[0];
                        e.b.store(ty, &[value], to, None);
                    },
                );
            });
        });
    }
}
