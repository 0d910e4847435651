//! Recognises a matrix that is only reduced along its rows or its columns, as the distances of
//! k-means are by an argmin. One kernel can compute and reduce it, and never store it.

use super::contraction::{Contraction, MN, MmaType, Side, multiplicands};
use super::heroes;
use crate::index::{Index, Rows, reads};
use crate::ops::Op;
use crate::{GpuInfo, Graph, Value};
use minxla_toolchain::CompactSort;

/// The tile of the kernel for a [product](MatrixSource::Product). It has a thread for each row.
pub(crate) const TILE: MN<usize> = MN { m: 128, n: 64 };
/// The block of the kernel for [pairs](MatrixSource::Pairwise), and the bytes that each of its
/// threads can keep in registers.
pub(crate) const PAIRWISE_THREADS: usize = 128;
const MAX_PAIRWISE_ROW_BYTES: usize = 512;

/// That kernel unrolls its inner reduction, and ptxas takes seconds over more instructions than this.
const MAX_UNROLLED_INSTRUCTIONS: usize = 2048;
/// About what an operation takes that is not [cheap](crate::ops::Elementwise::is_cheap).
const DEAR_INSTRUCTIONS: usize = 16;

/// A smaller matrix stays in the L1 caches, and costs nothing to store.
const MIN_ELEMENTS: usize = 1 << 14;

// The cost model is a roofline for an H100.
/// The multiply-adds that take as long as moving one byte: by `mma.sync` on operands of one byte,
/// and by `fma`.
const MMA_PRODUCTS_PER_BYTE: f64 = 186.0;
const FMA_PRODUCTS_PER_BYTE: f64 = 10.0;
/// How much faster a product alone is, since it may have `wgmma`, larger tiles or a library.
const PLAIN_SPEEDUP: f64 = 1.6;
/// The instructions for one term of a pairwise reduction: in a thread's own loop, and when a group
/// of threads must load both operands and combine its results.
const PAIRWISE_TERM_COST: f64 = 3.0;
const GROUP_TERM_COST: f64 = 8.0;
/// The bytes that take as long as a launch.
const LAUNCH_BYTES: f64 = 6e6;

/// What computes the elements of the matrix.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum MatrixSource {
    /// A matrix product. Each row of the `kept` operand has a result, or one for each *run* if the
    /// other operand's rows are reduced in several.
    Product { kept: Side },
    /// A reduction over these rows, whose terms pair the rows of some arrays with those of others.
    Pairwise(Rows),
}

/// A fusion of a matrix, elementwise work on it, and reductions of that.
#[derive(Clone, Debug)]
pub(crate) struct ReducedMatrix {
    pub matrix: Value,
    pub source: MatrixSource,
    /// Those of every reduction of the matrix.
    pub rows: Rows,
    /// The reductions, in the order in which they need each other's results. The matrix is
    /// computed again for each pass: twice for a log-sum-exp, whose maximum comes first.
    pub passes: Vec<Vec<Value>>,
}

impl ReducedMatrix {
    /// The pattern, if it is all that `fusion` computes.
    pub fn find(fusion: &Graph) -> Option<Self> {
        let all = Vec::from_iter(heroes(fusion));
        let (&matrix, reductions) = all.split_first()?;
        let rows = Rows::of(fusion, *reductions.first()?)?;
        let have_same_rows =
            reductions.iter().all(|&other| Rows::of(fusion, other).as_ref() == Some(&rows));
        if !have_same_rows || rows.len() != fusion[matrix].ty.len() || rows.length() < 2 {
            return None;
        }
        let source = if matches!(fusion[matrix].op, Op::Reduce(_)) {
            MatrixSource::Pairwise(Rows::of(fusion, matrix)?)
        } else {
            MatrixSource::Product { kept: kept_side(Contraction::of(fusion, matrix)?, &rows)? }
        };
        let pattern = Self { matrix, source, rows, passes: passes(fusion, reductions) };
        pattern.stays_in_registers(fusion).then_some(pattern)
    }

    /// Any result, and any place in its row.
    fn variables(&self) -> [Index; 2] {
        [Index::variable(0, self.rows.results()), Index::variable(1, self.rows.length())]
    }

    /// Whether each hero's result is wanted only by the thread that has it, and at that time.
    fn stays_in_registers(&self, fusion: &Graph) -> bool {
        let [result, offset] = &self.variables();
        let element = &self.rows.position(result, offset);
        let heroes_read = |value: Value, at: Option<&Index>| {
            let all = reads(fusion, value, at).into_iter();
            all.filter(|&(source, _)| !matches!(fusion[source].op, Op::Parameter(_)))
        };
        let is_own_result =
            |hero: Value, at: Option<Index>| hero != self.matrix && at.as_ref() == Some(result);

        let reads_no_hero = |&value: &Value| heroes_read(value, None).next().is_none();
        let is_reducible = |arg: &Value| {
            // The other arguments are the identities of a fold.
            if fusion[*arg].ty.len() != self.rows.len() {
                return reads_no_hero(arg);
            }
            heroes_read(*arg, Some(element)).all(|(hero, at)| {
                hero == self.matrix && at.as_ref() == Some(element) || is_own_result(hero, at)
            })
        };
        let is_storable = |&output: &Value| {
            fusion[output].ty.len() == self.rows.results()
                && heroes_read(output, Some(result)).all(|(hero, at)| is_own_result(hero, at))
        };
        fusion[self.matrix].args.iter().all(reads_no_hero)
            && self.passes.iter().flatten().flat_map(|&it| &fusion[it].args).all(is_reducible)
            && fusion.outputs.iter().all(is_storable)
    }

    /// Whether one kernel for `fusion` is faster than one for the matrix and one to reduce it.
    pub fn pays(&self, fusion: &Graph, gpu: GpuInfo) -> bool {
        let matrix = &fusion[self.matrix].ty;
        // Neighbouring threads are in different rows, so they would not coalesce on another matrix.
        let reduced = self.passes.iter().flatten().flat_map(|&it| &fusion[it].args);
        let mut sources = reduced.flat_map(|&arg| reads(fusion, arg, None));
        let reads_another =
            sources.any(|(it, _)| it != self.matrix && fusion[it].ty.len() >= matrix.len());
        if reads_another || matrix.len() < MIN_ELEMENTS {
            return false;
        }
        let times = match &self.source {
            &MatrixSource::Product { kept } => self.product_times(fusion, kept, gpu),
            MatrixSource::Pairwise(inner_rows) => self.pairwise_times(fusion, inner_rows, gpu),
        };
        // A stored matrix takes a second launch, which reads it back.
        times.is_some_and(|Times { fused_pass, stored }| {
            fused_pass * self.passes.len() as f64 <= stored + LAUNCH_BYTES + matrix.bytes() as f64
        })
    }

    fn product_times(&self, fusion: &Graph, kept: Side, gpu: GpuInfo) -> Option<Times> {
        let contraction = Contraction::of(fusion, self.matrix)?;
        let operands = multiplicands(fusion, self.matrix).map(|operand| &fusion[operand].ty);
        let dtype = operands[0].dtype;
        // The accumulators of other types leave no registers for the reduction.
        if !dtype.is_float() || dtype.bytes() > 4 {
            return None;
        }
        let products_per_byte = match MmaType::of(fusion, self.matrix, gpu) {
            Some(_) => MMA_PRODUCTS_PER_BYTE / dtype.bytes() as f64,
            None => FMA_PRODUCTS_PER_BYTE,
        };
        let shape = contraction.shape();
        let operand_bytes = (operands[0].bytes() + operands[1].bytes()) as f64;

        // A block takes one run of a tile's rows. An idle multiprocessor counts as a busy one.
        let runs = shape.rows(kept.other()) / self.rows.length();
        let blocks = (shape.batch * shape.rows(kept).div_ceil(TILE.m) * runs).max(gpu.sm_count);
        let block_area = TILE.m * self.rows.length().next_multiple_of(TILE.n);
        let fused_products = blocks as f64 * block_area as f64 * shape.k as f64;
        let plain_arithmetic = shape.multiply_adds() as f64 / products_per_byte / PLAIN_SPEEDUP;
        Some(Times {
            fused_pass: operand_bytes.max(fused_products / products_per_byte),
            stored: plain_arithmetic.max(operand_bytes + contraction.result.bytes() as f64),
        })
    }

    fn pairwise_times(&self, fusion: &Graph, inner_rows: &Rows, gpu: GpuInfo) -> Option<Times> {
        let terms = fusion[self.matrix].args[0];
        if instructions(fusion, terms) * inner_rows.length() * self.passes.len()
            > MAX_UNROLLED_INSTRUCTIONS
        {
            return None;
        }
        let term = Index::variable(2, inner_rows.length());
        let reads_at = |result: &Index, offset: &Index| {
            let position = inner_rows.position(&self.rows.position(result, offset), &term);
            reads(fusion, terms, Some(&position))
        };
        // Each array must be the same all along a thread's row, or else the same for its neighbour.
        let [result, offset] = &self.variables();
        let invariant = reads_at(result, &0.into());
        let uniform = reads_at(&0.into(), offset);
        let mut register_bytes = 0;
        for read in reads_at(result, offset) {
            let (array, Some(_)) = read else { return None };
            if uniform.contains(&read) {
                continue;
            }
            if !invariant.contains(&read) {
                return None;
            }
            register_bytes += inner_rows.length() * fusion[array].ty.dtype.accumulator().bytes();
        }
        if register_bytes == 0 || register_bytes > MAX_PAIRWISE_ROW_BYTES {
            return None;
        }

        let threads = self.rows.results().max(gpu.sm_count * PAIRWISE_THREADS);
        let row_time =
            self.rows.length() as f64 * inner_rows.length() as f64 / FMA_PRODUCTS_PER_BYTE;
        Some(Times {
            fused_pass: threads as f64 * row_time * PAIRWISE_TERM_COST,
            stored: self.rows.results() as f64 * row_time * GROUP_TERM_COST,
        })
    }
}

/// The time to compute the matrix, in the bytes that could be moved meanwhile.
struct Times {
    /// In one pass of the kernel that reduces it.
    fused_pass: f64,
    /// In a kernel of its own.
    stored: f64,
}

/// About how many instructions one element of `value` takes.
fn instructions(fusion: &Graph, value: Value) -> usize {
    let (part, _) = fusion.extract_from_parameters(&[value]);
    let cost = |op: &Op| match op {
        Op::Elementwise(op) if op.is_cheap() => 1,
        Op::Elementwise(_) => DEAR_INSTRUCTIONS,
        _ => 0,
    };
    part.nodes().map(|(_, node)| cost(&node.op)).sum()
}

/// The operand of a matrix product whose rows are not mixed by a reduction of its result.
fn kept_side(contraction: Contraction, rows: &Rows) -> Option<Side> {
    let shape = contraction.shape();
    let length = rows.length();
    let along = |side: Side| {
        let runs = shape.rows(side) / length;
        match side {
            Side::Lhs => Rows::new(&[shape.batch * runs, length, shape.n], &[1]),
            Side::Rhs => Rows::new(&[shape.batch * shape.m * runs, length], &[1]),
        }
    };
    let is_reduced = |side: Side| shape.rows(side).is_multiple_of(length) && along(side) == *rows;
    let kept = Side::BOTH.into_iter().find(|kept| is_reduced(kept.other()));
    kept.filter(|_| !contraction.is_convolution())
}

fn passes(fusion: &Graph, reductions: &[Value]) -> Vec<Vec<Value>> {
    // For each value, the longest chain of reductions that ends in it.
    let mut depths = Vec::<usize>::new();
    for (_, node) in fusion.nodes() {
        let deepest_arg = node.args.iter().map(|arg| depths[arg.index()]).max().unwrap_or(0);
        depths.push(deepest_arg + usize::from(node.op.extent().is_some()));
    }
    let mut sorted = reductions.to_vec();
    sorted.order_by_key(|reduction| depths[reduction.index()]);
    sorted.chunk_by(|a, b| depths[a.index()] == depths[b.index()]).map(Vec::from).collect()
}

#[cfg(test)]
mod tests {
    use super::MatrixSource::Product;
    use super::*;
    use crate::analysis::testing::{dot, graph};
    use crate::ops::Binary;
    use crate::{DType, Term};
    use minxla_ptx::Target;

    fn source(after: impl for<'t> Fn(Term<'t>) -> Term<'t>) -> Option<MatrixSource> {
        let fusion = graph(DType::F32, &[&[8, 4], &[8, 4]], |x| after(dot(x[0], x[1], [1, 1])));
        ReducedMatrix::find(&fusion).map(|pattern| pattern.source)
    }

    #[test]
    fn either_side_may_be_reduced_in_runs_but_not_through_a_view_that_moves_it() {
        assert_eq!(
            source(|x| (x * x).reduce(Binary::Min, &[1])),
            Some(Product { kept: Side::Lhs })
        );
        assert_eq!(
            source(|x| x.reshape(&[2, 4, 8]).reduce(Binary::Min, &[1])),
            Some(Product { kept: Side::Rhs })
        );
        assert_eq!(source(|x| x.reshape(&[4, 16]).reduce(Binary::Min, &[1])), None);
        assert_eq!(source(|x| (x + x.transpose(&[1, 0])).reduce(Binary::Min, &[1])), None);
    }

    #[test]
    fn it_pays_for_short_sums_and_enough_rows() {
        let pays = |[m, n, k]: [usize; 3]| {
            let fusion = graph(DType::Bf16, &[&[m, k], &[n, k]], |x| {
                dot(x[0], x[1], [1, 1]).reduce(Binary::Max, &[1])
            });
            ReducedMatrix::find(&fusion).unwrap().pays(&fusion, GpuInfo::new(Target(90)))
        };
        assert!(pays([1 << 20, 1024, 128]));
        assert!(!pays([1 << 20, 1024, 4096]));
        assert!(!pays([128, 1 << 20, 128]));
    }
}
