//! Arrays as batches of matrices along their last two axes, as routines take and return them.

use crate::composite::take_along_axis;
use crate::ops::{Binary, Dot, Precision, Relation};
use crate::{DType, Term};

/// The axes of the rows and of the columns. For a smaller rank, using them is a type error.
fn axes(a: Term) -> [usize; 2] {
    let rows = a.ty().rank().saturating_sub(2);
    [rows, rows + 1]
}

/// The transposes.
pub fn transposed(a: Term) -> Term {
    let [rows, columns] = axes(a);
    a.move_axis(columns, rows)
}

/// The conjugate transposes.
pub fn adjoint(a: Term) -> Term {
    transposed(a).conj()
}

/// The products of two batches of one shape.
pub fn product<'t>(a: Term<'t>, b: Term<'t>) -> Term<'t> {
    let [rows, columns] = axes(a);
    let batch = [(); 2].map(|()| (0..rows).collect());
    a.with(Dot { batch, contracting: [vec![columns], vec![rows]], precision: Precision::Full }, b)
}

/// `a` with zeros except where an element's row has this `relation` to its column.
pub(crate) fn masked(a: Term, relation: Relation) -> Term {
    let [row, column] = axes(a).map(|axis| a.positions(axis, DType::I32));
    row.is(relation, column).select(a, a.like(0.0))
}

/// Ones on the diagonals, in the type of `like`.
pub fn identity(like: Term) -> Term {
    masked(like.like(1.0), Relation::Eq)
}

/// The diagonals, as vectors.
pub fn diagonal(a: Term) -> Term {
    masked(a, Relation::Eq).reduce(Binary::Add, &axes(a)[1..])
}

/// The rows of each matrix in the `order` that a vector of their numbers gives.
pub fn permuted<'t>(a: Term<'t>, order: Term<'t>) -> Term<'t> {
    let [rows, _] = axes(a);
    take_along_axis(a, order.broadcast(&a.ty().shape, &Vec::from_iter(0..=rows)), rows)
}
