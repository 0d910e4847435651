//! Makes a sort do only the work that is used, in a form that its kernels do well.
//!
//! | Sort | Becomes |
//! |---|---|
//! | Only its first elements are used, as in `top_k` or `sort(x)[:k]` | One with a limit, which selects |
//! | Only its last are | The same, of the reversed rows in the opposite order |
//! | On a GPU, with a limit and long rows | A tournament: the first of each piece of a row, and then the first of those |
//! | On a GPU, along an outer axis | One along the last axis of a transposed copy, so that its accesses coalesce |

use crate::analysis::UseGraph;
use crate::analysis::selection::{MIN_ELEMENTS_PER_KEPT, Selection};
use crate::analysis::sort_keys::{SortKeys, compared_arrays};
use crate::ops::{Call, Compound, Movement, Op};
use crate::options::{MAX_BLOCK_SORT, WARP_SIZE};
use crate::{CompileOptions, Graph, Region, Term, Value};
use foldhash::HashMap;
use minxla_toolchain::Result;
use std::ops::Range;

/// A smaller array stays in the caches, in whatever order it is read.
const MIN_TRANSPOSED_ELEMENTS: usize = 1 << 16;
/// Pieces of a multiple of this many elements keep 16-byte vectors aligned, even of 16-bit floats.
const PIECE_ALIGNMENT: usize = 8;

pub(super) fn plan_sorts(graph: &Graph, options: &CompileOptions) -> Result<Graph> {
    if !graph.nodes().any(|(_, node)| Sort::of(&node.op).is_some()) {
        return Ok(graph.clone());
    }
    let users = UseGraph::new(graph);
    let is_for_gpu = options.device.gpu().is_some();
    // The values of which only a part is computed, and the results of the latest sort.
    let mut parts = HashMap::<Value, Part>::default();
    let mut results = Vec::new();

    graph.rewrite(|trace, value, args| {
        let node = &graph[value];
        if let (Some(sort), &Op::Compound(_, position)) = (Sort::of(&node.op), &node.op) {
            if !graph.follows_sibling(value) {
                let used = users.used_by_sort(value, sort.axis);
                let (sorted, start) = sort.covering(args, used, is_for_gpu);
                results = Vec::from_iter(sorted.iter().map(|array| array.value()));
                let part = Part { axis: sort.axis, start };
                parts.extend(graph.siblings(value).map(|(result, _)| (result, part)));
            }
            return trace.term(results[position]);
        }

        let part = node.args.first().and_then(|arg| parts.get(arg)).copied();
        let mut op = node.op.clone();
        match (&mut op, part) {
            (Op::Movement(Movement::Slice(spans)), Some(Part { axis, start })) => {
                spans[axis].start -= start;
            }
            (Op::Movement(Movement::Reverse(axes)), Some(mut part)) => {
                if axes.contains(&part.axis) {
                    let end = part.start + args[0].ty().shape[part.axis];
                    part.start = node.ty.shape[part.axis] - end;
                }
                parts.insert(value, part);
            }
            // Any other user has made the part the whole.
            _ => {}
        }
        trace.apply(op, args)
    })
}

/// Where the part of a value that is computed starts in the whole.
#[derive(Clone, Copy)]
struct Part {
    axis: usize,
    start: usize,
}

impl UseGraph<'_> {
    /// The positions along `axis` that are used of any result of a sort.
    fn used_by_sort(&self, first_result: Value, axis: usize) -> Range<usize> {
        let whole = self.used(first_result, axis);
        self.graph.siblings(first_result).map(|(it, _)| self.used(it, axis)).fold(whole, hull)
    }

    /// The positions along `axis` that are used of `value`.
    fn used(&self, value: Value, axis: usize) -> Range<usize> {
        let length = self.graph[value].ty.shape[axis];
        if self.is_output(value) {
            return 0..length;
        }
        let uses = self.users(value).iter().map(|&user| match &self.graph[user].op {
            Op::Movement(Movement::Slice(spans)) => spans[axis].start..spans[axis].end(),
            Op::Movement(Movement::Reverse(axes)) => {
                let used = self.used(user, axis);
                if axes.contains(&axis) { length - used.end..length - used.start } else { used }
            }
            _ => 0..length,
        });
        uses.reduce(hull).unwrap_or(0..length)
    }
}

fn hull(a: Range<usize>, b: Range<usize>) -> Range<usize> {
    a.start.min(b.start)..a.end.max(b.end)
}

#[derive(Clone, Copy)]
struct Sort<'a> {
    axis: usize,
    before: &'a Region,
}

impl<'a> Sort<'a> {
    fn of(op: &'a Op) -> Option<Self> {
        match op.compound()? {
            &Compound::Sort { axis, ref before, limit: None } => Some(Self { axis, before }),
            _ => None,
        }
    }

    /// The shorter end of the sorted `arrays` that has the `used` positions, and where it starts.
    fn covering<'t>(
        self,
        arrays: &[Term<'t>],
        used: Range<usize>,
        is_for_gpu: bool,
    ) -> (Vec<Term<'t>>, usize) {
        let first = |sort: Sort, arrays: &[Term<'t>], kept| {
            if is_for_gpu { sort.first_on_gpu(arrays, kept) } else { sort.first(arrays, kept) }
        };
        let from_end = arrays[0].ty().shape[self.axis] - used.start;
        // Turning the arrays round is worth it only if that leaves out most of them.
        if 2 * from_end >= used.end {
            return (first(self, arrays, used.end), 0);
        }

        // Of equal elements the later now comes first, as it does from the end of a stable sort.
        let reversed = |arrays: &[Term<'t>]| {
            Vec::from_iter(arrays.iter().map(|x| x.apply(Movement::Reverse(vec![self.axis]))))
        };
        let after = arrays[0].trace().region(self.before.parameters(), |trace, elements| {
            let swapped = elements.chunks(2).flat_map(|pair| [pair[1], pair[0]]);
            trace.inline(self.before, &Vec::from_iter(swapped))
        });
        let last = first(Sort { axis: self.axis, before: &after }, &reversed(arrays), from_end);
        (reversed(&last), used.start)
    }

    /// The first `kept` of each sorted row, by one operation.
    fn first<'t>(self, arrays: &[Term<'t>], kept: usize) -> Vec<Term<'t>> {
        let limit = (kept < arrays[0].ty().shape[self.axis]).then_some(kept);
        let sort = Compound::Sort { axis: self.axis, before: self.before.clone(), limit };
        arrays[0].trace().apply_all(sort, arrays)
    }

    fn first_on_gpu<'t>(self, arrays: &[Term<'t>], kept: usize) -> Vec<Term<'t>> {
        let ty = arrays[0].ty();
        let is_strided = ty.shape[self.axis + 1..].iter().any(|&size| size > 1);
        // Short rows share a block with their neighbours, which use the rest of each sector.
        if !is_strided || ty.shape[self.axis] < WARP_SIZE || ty.len() < MIN_TRANSPOSED_ELEMENTS {
            return self.tournament(arrays, kept);
        }
        let last_axis = ty.rank() - 1;
        let mut transposed =
            Vec::from_iter(arrays.iter().map(|x| x.move_axis(self.axis, last_axis)));
        // The barrier makes a copy of what would otherwise be a view. Payload needs none, since it is
        // read only once, and in no order.
        for number in compared_arrays(self.before) {
            let barrier = Compound::Call(Call::OptimizationBarrier);
            transposed[number] = arrays[0].trace().apply_all(barrier, &[transposed[number]])[0];
        }
        let sorted = Self { axis: last_axis, ..self }.tournament(&transposed, kept);
        sorted.iter().map(|x| x.move_axis(last_axis, self.axis)).collect()
    }

    /// The first `kept` of each row, in as many rounds as it takes for a row to fit one block. Each
    /// round keeps the pieces in their order, so ties are still broken by position.
    fn tournament<'t>(self, arrays: &[Term<'t>], kept: usize) -> Vec<Term<'t>> {
        let selection = SortKeys::of(self.before).and_then(|keys| Selection::new(&keys, kept));
        let max_row_len = selection.map_or(MAX_BLOCK_SORT, Selection::max_row_len);
        let max_piece = selection.map_or(MAX_BLOCK_SORT, Selection::best_row_len);
        let mut shape = arrays[0].ty().shape;
        let mut length = shape[self.axis];
        if length <= max_row_len || kept * MIN_ELEMENTS_PER_KEPT > max_piece {
            return self.first(arrays, kept);
        }

        let outer = shape[..self.axis].iter().product();
        let inner = shape[self.axis + 1..].iter().product();
        let mut rows = Vec::from_iter(arrays.iter().map(|x| x.reshape(&[outer, length, inner])));
        while length > max_row_len {
            let piece = piece_length(length, max_piece, kept);
            let count = length / piece;
            let cut =
                |x: &Term<'t>| x.narrow(1, 0, count * piece).reshape(&[outer, count, piece, inner]);
            let winners =
                Self { axis: 2, ..self }.first(&Vec::from_iter(rows.iter().map(cut)), kept);

            // The few elements that fill no piece get a bye.
            let byes = length % piece;
            for (row, winners) in rows.iter_mut().zip(winners) {
                let mut next = winners.reshape(&[outer, count * kept, inner]);
                if byes > 0 {
                    next = next.with(Movement::Concatenate(1), row.narrow(1, count * piece, byes));
                }
                *row = next;
            }
            length = count * kept + byes;
        }
        shape[self.axis] = kept;
        Self { axis: 1, ..self }.first(&rows, kept).iter().map(|x| x.reshape(&shape)).collect()
    }
}

/// The length of the pieces of a row. It divides the row's `length` if one that is long enough does,
/// and keeps as much of its alignment as it can.
fn piece_length(length: usize, max_piece: usize, kept: usize) -> usize {
    let min_piece = (max_piece / 3).max(kept * MIN_ELEMENTS_PER_KEPT);
    let alignment = |piece: usize| piece.trailing_zeros().min(PIECE_ALIGNMENT.ilog2());
    let divisors = (min_piece..=max_piece).filter(|&piece| length.is_multiple_of(piece));
    let even_share = length / length.div_ceil(max_piece);
    let best = divisors.max_by_key(|&piece| (alignment(piece), piece));
    best.unwrap_or(even_share - even_share % PIECE_ALIGNMENT)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pieces_divide_a_row_if_they_can() {
        assert_eq!(piece_length(128_256, 4096, 50), 4008);
        assert_eq!(piece_length(50_257, 4096, 50), 1733);
        assert_eq!(piece_length(10_007, 4096, 50), 3328);
    }
}
