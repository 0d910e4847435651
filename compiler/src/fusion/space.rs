//! The iteration space of a kernel, which decides whether two pieces can share one.
//!
//! What passes between merged pieces must stay within a thread, or within the group of threads that
//! shares a row. That is checked by following a symbolic position through both, so no operation is
//! special here.

use super::FusionPiece;
use crate::analysis::heroes;
use crate::index::{Index, Rows, reads};
use crate::{Graph, Value};
use foldhash::HashSet;

/// The longest row for which a group can keep a sum of each column in registers.
const MAX_STACKED_ROW: usize = 4096;

/// What the threads of a kernel are spread over.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum IterationSpace {
    /// This many positions, with no hero.
    Elements(usize),
    /// This many results of a hero, which only an epilogue can follow.
    HeroResults(usize),
    /// The rows of any number of reductions.
    Rows {
        rows: Rows,
        /// How many consecutive rows a group takes in turn, if reductions down the columns of such
        /// a stack come along. The gradient of a layer norm has both kinds.
        stack_height: Option<usize>,
    },
    /// A kernel that nothing can join: attention, a sort, a scatter, or control flow.
    Closed,
}

impl IterationSpace {
    pub fn of(piece: &Graph) -> Self {
        let len = piece[piece.outputs[0]].ty.len();
        match Vec::from_iter(heroes(piece))[..] {
            [] => Self::Elements(len),
            [hero] => {
                let op = &piece[hero].op;
                let takes_epilogue = op.extent().is_some() || op.compound().is_none();
                match Rows::of(piece, hero) {
                    Some(rows) => Self::Rows { rows, stack_height: None },
                    None if takes_epilogue => Self::HeroResults(len),
                    None => Self::Closed,
                }
            }
            [_, _, ..] => Self::Closed,
        }
    }

    /// The space of a piece that may have been merged from several.
    pub fn of_merged(piece: &Graph) -> Self {
        if heroes(piece).nth(1).is_none() {
            return Self::of(piece);
        }
        let mut spaces = heroes(piece)
            .map(|hero| Some(Self::Rows { rows: Rows::of(piece, hero)?, stack_height: None }));
        let first = spaces.next().flatten();
        spaces.fold(first, |joined, next| joined?.join(&next?)).unwrap_or(Self::Closed)
    }

    /// Whether columns are reduced along with the rows.
    pub fn is_stacked(&self) -> bool {
        matches!(self, Self::Rows { stack_height: Some(_), .. })
    }

    /// The space of a kernel that does the work of both, if there is one.
    pub fn join(&self, other: &Self) -> Option<Self> {
        self.absorb(other).or_else(|| other.absorb(self))
    }

    /// The join of the two, if the threads can stay spread as they are for `self`.
    fn absorb(&self, other: &Self) -> Option<Self> {
        match (self, other) {
            (Self::Elements(own) | Self::HeroResults(own), Self::Elements(len)) => {
                (own == len).then(|| self.clone())
            }
            (Self::Rows { rows, .. }, &Self::Elements(len)) => {
                (len == rows.len() || len == rows.results()).then(|| self.clone())
            }
            (
                Self::Rows { rows, stack_height: own_height },
                Self::Rows { rows: other_rows, stack_height: other_height },
            ) => {
                let height = if rows == other_rows {
                    *other_height
                } else if rows.length() <= MAX_STACKED_ROW {
                    Some(rows.stacked_by(other_rows)?)
                } else {
                    return None;
                };
                let heights_agree = own_height.zip(height).is_none_or(|(own, new)| own == new);
                let stack_height = own_height.or(height);
                heights_agree.then(|| Self::Rows { rows: rows.clone(), stack_height })
            }
            _ => None,
        }
    }

    /// The row-major position that a thread is at in an array of `len`, if it has one there.
    pub fn position(&self, len: usize) -> Option<Index> {
        match self {
            Self::Elements(own) | Self::HeroResults(own) => {
                (*own == len).then(|| Index::variable(0, len))
            }
            Self::Rows { rows, .. } => {
                // The array is as large as the reduction's input, or else as its result.
                let has_axis = |axis: &usize| len == rows.len() || !rows.axes.contains(axis);
                let axes = (0..rows.shape.len()).filter(has_axis);
                let (point, shape): (Vec<_>, Vec<_>) = axes
                    .map(|axis| (Index::variable(axis, rows.shape[axis]), rows.shape[axis]))
                    .unzip();
                (shape.iter().product::<usize>() == len).then(|| Index::flatten(&point, &shape))
            }
            Self::Closed => None,
        }
    }

    /// Whether `piece` reduces down the columns of this space's rows. Its results are complete only
    /// when a group has finished its whole stack.
    pub fn is_column_reduction(&self, piece: &FusionPiece) -> bool {
        match (self, Self::of(&piece.graph)) {
            (Self::Rows { rows, .. }, Self::Rows { rows: own, .. }) => *rows != own,
            _ => false,
        }
    }

    /// The inputs that `piece` needs anywhere but at the position that a thread is at.
    pub fn non_local_inputs(&self, piece: &FusionPiece) -> HashSet<Value> {
        let graph = &piece.graph;
        let position = |value: Value| self.position(graph[value].ty.len());

        // The epilogue is followed from the outputs, and the prologue from the hero's arguments.
        // Only a reduction reads its arguments at the thread's own position.
        let mut all_reads = Vec::new();
        let outputs_are_local = !self.is_column_reduction(piece);
        for &output in &graph.outputs {
            let at = if outputs_are_local { position(output) } else { None };
            all_reads.extend(reads(graph, output, at.as_ref()));
        }
        let args_are_local = matches!(self, Self::Rows { .. });
        for &arg in heroes(graph).flat_map(|hero| &graph[hero].args) {
            let at = if args_are_local { position(arg) } else { None };
            all_reads.extend(reads(graph, arg, at.as_ref()));
        }

        // Parameters come first in a graph, so any later value that is read is a hero.
        all_reads
            .into_iter()
            .filter(|(value, at)| at.is_none() || *at != position(*value))
            .filter_map(|(value, _)| piece.inputs.get(value.index()).copied())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::IterationSpace::{Closed, Elements, HeroResults};
    use super::*;

    fn rows(shape: &[usize], stack_height: Option<usize>) -> IterationSpace {
        IterationSpace::Rows { rows: Rows::new(shape, &[1]), stack_height }
    }

    #[test]
    fn elementwise_work_joins_a_space_of_its_own_size() {
        assert_eq!(Elements(8).join(&HeroResults(8)), Some(HeroResults(8)));
        assert_eq!(Elements(9).join(&HeroResults(8)), None);
        assert_eq!(HeroResults(8).join(&HeroResults(8)), None);
        assert_eq!(Elements(8).join(&Closed), None);

        let softmax = rows(&[8, 100], None);
        assert_eq!(softmax.join(&Elements(800)), Some(softmax.clone()));
        assert_eq!(softmax.join(&Elements(8)), Some(softmax.clone()));
        assert_eq!(softmax.join(&Elements(100)), None);
    }

    #[test]
    fn columns_join_short_rows_at_one_height() {
        let stacked = rows(&[4, 16, 100], None).join(&rows(&[64, 100], None)).unwrap();
        assert_eq!(stacked, rows(&[64, 100], Some(16)));
        assert_eq!(stacked.join(&rows(&[8, 8, 100], None)), None);

        let long = MAX_STACKED_ROW + 1;
        assert_eq!(rows(&[4, 16, long], None).join(&rows(&[64, long], None)), None);
    }
}
