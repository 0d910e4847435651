//! Loop tiling and interchange: chooses which loops of a sweep are vectorised over the lanes of a
//! block, and the order of the nest.

use super::builder::{IteratorKind, SweepBuilder};
use super::sweep::{Loop, Opcode};
use crate::index::Index;
use minxla_toolchain::CompactSort;
use std::cmp::Reverse;

/// A few registers of this many f32s fit the L1 cache, and repay the dispatch of an instruction.
const MAX_LANES: usize = 1024;
/// A shorter loop does not fill a vector.
const MIN_VECTOR_LENGTH: usize = 8;
/// The longest side of a tile that is read along one axis and written along the other.
const MAX_TRANSPOSE_SIDE: usize = 32;

pub(super) struct LoopNest {
    /// Every loop, outermost first. The parallel ones come before the others.
    pub loops: Vec<Loop>,
    /// The loops whose tiles make up a block, from the one along which lanes vary fastest.
    pub vectorised: Vec<Loop>,
}

pub(super) fn choose_loop_nest(sweep: &SweepBuilder) -> LoopNest {
    let by_locality = vectorisable_by_locality(sweep);
    let vectorised = match transposing_tile(sweep, &by_locality) {
        Some(tile) => tile.to_vec(),
        None => contiguous_tile(sweep, &by_locality),
    };

    // Threads share out the outermost loops. Of those, the one with the least stride goes inside.
    let of_kind = |kind| move |&id: &usize| sweep.variables[id].kind == kind;
    let distributed = loop_variables(sweep).filter(of_kind(IteratorKind::Distributed));
    let outer = distributed
        .chain(by_locality.iter().rev().copied().filter(of_kind(IteratorKind::Parallel)));
    // The others keep the order in which they were written, since it may show in the result.
    let mut inner = Vec::from_iter(loop_variables(sweep));
    inner.retain(|&id| !sweep.variables[id].kind.is_independent());
    inner.order_by_key(|&id| (sweep.variables[id].dimension, Reverse(sweep.variables[id].weight)));

    let loop_of = |id| match vectorised.iter().find(|it| it.variable == id) {
        Some(&tiled) => tiled,
        None => tiled(sweep, id, 1),
    };
    LoopNest { loops: outer.chain(inner).map(loop_of).collect(), vectorised }
}

/// The variables that can be vectorised, from the one with the least stride in the largest array.
pub(super) fn vectorisable_by_locality(sweep: &SweepBuilder) -> Vec<usize> {
    // A tie goes to the last address, so to a store. With no access, every stride is 0.
    let largest = largest_accesses(sweep).pop().cloned().unwrap_or_default();
    let mut variables = Vec::from_iter(loop_variables(sweep));
    variables.retain(|&id| {
        !matches!(sweep.variables[id].kind, IteratorKind::Sequential | IteratorKind::Distributed)
    });
    variables.order_by_key(|&id| {
        let variable = sweep.variables[id];
        // The digits of an ordered loop come first, from the lowest.
        if variable.kind == IteratorKind::Ordered {
            return (false, false, 0, variable.weight, Reverse(variable.size));
        }
        let stride = largest.stride(id).unsigned_abs();
        // A short sum is better done lane by lane than by a horizontal reduction of each run.
        let is_short_sum =
            variable.kind == IteratorKind::Reduction && variable.size < MIN_VECTOR_LENGTH;
        let is_broadcast = stride == 0;
        (is_short_sum, is_broadcast, stride, variable.weight, Reverse(variable.size))
    });
    variables
}

/// Fills a block with whole loops, in order, and then with part of the next.
fn contiguous_tile(sweep: &SweepBuilder, by_locality: &[usize]) -> Vec<Loop> {
    let mut loops = Vec::new();
    let mut room = MAX_LANES;
    for &id in by_locality {
        let next = tiled(sweep, id, room);
        if next.tile <= 1 {
            break;
        }
        // After a loop that does not fit whole, this leaves no room for another.
        room /= next.size;
        loops.push(next);
    }
    loops
}

/// A tile of two loops, if one of the largest arrays is contiguous along another loop than the
/// first. Both arrays then use whole cache lines.
fn transposing_tile(sweep: &SweepBuilder, by_locality: &[usize]) -> Option<[Loop; 2]> {
    let &first = by_locality.first()?;
    let size = sweep.variables[first].size;
    if size <= MAX_TRANSPOSE_SIDE || sweep.variables[first].kind == IteratorKind::Ordered {
        return None;
    }
    // Only the second loop may be ragged, so the tile of the first must divide it.
    let side = (MIN_VECTOR_LENGTH..=MAX_TRANSPOSE_SIDE).rfind(|&it| size.is_multiple_of(it))?;

    let mut transposed = largest_accesses(sweep);
    transposed.retain(|address| address.stride(first).abs() >= MIN_VECTOR_LENGTH as i64);
    let second = transposed.iter().find_map(|address| {
        by_locality.iter().copied().find(|&id| {
            address.stride(id).abs() == 1 && sweep.variables[id].size >= MIN_VECTOR_LENGTH
        })
    })?;
    Some([tiled(sweep, first, side), tiled(sweep, second, MAX_LANES / side)])
}

fn tiled(sweep: &SweepBuilder, variable: usize, max_tile: usize) -> Loop {
    let size = sweep.variables[variable].size;
    Loop { variable, size, tile: size.min(max_tile) }
}

/// The variables that need a loop.
fn loop_variables(sweep: &SweepBuilder) -> impl Iterator<Item = usize> {
    let variables = sweep.variables.iter().enumerate();
    variables.filter(|(_, it)| it.size > 1 && it.kind.is_loop()).map(|(id, _)| id)
}

/// The addresses of the loads and stores that have the greatest footprint, in order.
fn largest_accesses(sweep: &SweepBuilder) -> Vec<&Index> {
    let footprint = |address: &Index| {
        let moving = loop_variables(sweep).filter(|&id| address.mentions(id));
        moving.map(|id| sweep.variables[id].size).fold(1, usize::saturating_mul)
    };
    let opcodes = sweep.instructions.iter().map(|it| &it.opcode);
    let in_memory = opcodes.filter(|opcode| !matches!(opcode, Opcode::Iota(_)));
    let mut addresses = Vec::from_iter(in_memory.filter_map(Opcode::address));
    let greatest = addresses.iter().map(|address| footprint(address)).max();
    addresses.retain(|address| Some(footprint(address)) == greatest);
    addresses
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DType;
    use crate::cpu::builder::Dimension;
    use crate::cpu::sweep::{Allocation, MemRef};

    /// The variable and the tile of each vectorised loop, for a copy with these strides.
    fn tiles(dimensions: [Dimension; 2], from: [usize; 2], to: [usize; 2]) -> Vec<(usize, usize)> {
        let allocation = Allocation::Operand(0);
        let memory = MemRef { allocation, offset: 0, len: 1 << 20, dtype: DType::F32 };
        let (mut sweep, [i, j]) = SweepBuilder::new(dimensions);
        let address = |[row, column]: [usize; 2]| i.clone() * row + j.clone() * column;
        let element = sweep.load(memory, address(from));
        sweep.store(memory, address(to), element);
        choose_loop_nest(&sweep).vectorised.iter().map(|it| (it.variable, it.tile)).collect()
    }

    #[test]
    fn a_block_takes_whole_rows_while_they_fit() {
        let short_rows = [5, 300].map(Dimension::parallel);
        assert_eq!(tiles(short_rows, [300, 1], [300, 1]), [(1, 300), (0, 3)]);
        let long_rows = [5, 3000].map(Dimension::parallel);
        assert_eq!(tiles(long_rows, [3000, 1], [3000, 1]), [(1, MAX_LANES)]);
    }

    #[test]
    fn a_transposition_gets_a_square_tile() {
        let square = [256, 256].map(Dimension::parallel);
        assert_eq!(tiles(square, [1, 256], [256, 1]), [(1, 32), (0, 32)]);
    }

    #[test]
    fn a_short_sum_is_vectorised_over_its_results() {
        let sum = [Dimension::parallel(2000), Dimension::reduction(3)];
        assert_eq!(tiles(sum, [3, 1], [1, 0]), [(0, MAX_LANES)]);
    }

    #[test]
    fn a_sequential_loop_is_never_vectorised() {
        let scan = [Dimension::parallel(4), Dimension::sequential(100)];
        assert_eq!(tiles(scan, [100, 1], [100, 1]), [(0, 4)]);
    }
}
