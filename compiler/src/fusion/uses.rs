//! How a kernel would use a value if that were fused into it, and what follows for its arguments.

use crate::analysis::contraction::{Contraction, Side};
use crate::ops::{Call, Compound, Cumulation, Extent, Movement, Op};
use crate::{DeviceInfo, Graph, Node, Value};
use minxla_toolchain::CompactSort;

/// Bounds the recursion of the kernel emitter, and the nesting of its index expressions.
pub(super) const MAX_DEPTH: u32 = 256;
/// What a reshape among other movements adds to the depth. Each one nests the index in another
/// division, so only a few may follow each other.
pub(super) const RESHAPE_DEPTH: u32 = MAX_DEPTH / 6;

/// With no more rows than this on one side of a product, one tile covers them.
const MAX_THIN_ROWS: usize = 32;
/// The elements of an operand that takes longer to store and load again than a launch takes.
const MIN_LARGE_OPERAND: usize = 1 << 20;

/// The most parts of a concatenation that a GPU's thread may compute, only to keep one of them.
const MAX_COMPUTED_PARTS: usize = 8;

/// Names the index at which a kernel evaluates a value. Uses with equal paths share an evaluation.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct IndexPath(u32);

impl IndexPath {
    /// The position that the kernel is writing.
    pub const OUTPUT: Self = Self(0);
}

/// One evaluation of a value within one kernel. Among uses with one kernel and path, the most
/// demanding is the greatest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct FusedUse {
    /// The root of the kernel.
    pub kernel: Value,
    pub path: IndexPath,
    /// How deep the emitter has recursed when it gets here.
    pub depth: u32,
    /// Whether each element is evaluated several times, as under a broadcast.
    pub is_repeated: bool,
    /// Whether it is the operand of a contraction, which is fastest at copying straight from
    /// memory.
    pub feeds_contraction: bool,
    /// Whether it is read across its rows, or through a slice, which may be one of several that
    /// overlap.
    pub is_displaced: bool,
}

impl FusedUse {
    /// The use that a kernel makes of its own root.
    pub fn as_output(root: Value) -> Self {
        Self {
            kernel: root,
            path: IndexPath::OUTPUT,
            depth: 0,
            is_repeated: false,
            feeds_contraction: false,
            is_displaced: false,
        }
    }
}

/// The uses of each value, filled in as the graph is walked from its outputs backwards.
pub(super) struct UseTable<'g> {
    graph: &'g Graph,
    /// How many nodes and outputs of the graph use each value.
    user_counts: &'g [usize],
    uses: Vec<Vec<FusedUse>>,
    last_path: IndexPath,
    device: DeviceInfo,
}

impl<'g> UseTable<'g> {
    pub fn new(graph: &'g Graph, user_counts: &'g [usize], device: DeviceInfo) -> Self {
        let uses = vec![Vec::new(); graph.nodes().len()];
        Self { graph, user_counts, uses, last_path: IndexPath::OUTPUT, device }
    }

    /// The distinct uses of `value`, grouped by kernel. All its users must have been visited.
    pub fn take(&mut self, value: Value) -> Vec<FusedUse> {
        let mut uses = std::mem::take(&mut self.uses[value.index()]);
        uses.order_by(|a, b| b.cmp(a));
        uses.dedup_by_key(|it| (it.kernel, it.path));
        uses
    }

    /// Records the use that `node` makes of its argument at `position`, when `user` evaluates it.
    pub fn propagate(&mut self, user: FusedUse, value: Value, position: usize) {
        let node = &self.graph[value];
        let is_reshape = matches!(node.op, Op::Movement(Movement::Reshape(_)));
        let nests_index = is_reshape && user.path != IndexPath::OUTPUT;
        let depth = user.depth + if nests_index { RESHAPE_DEPTH } else { 1 };

        let keeps_position =
            is_reshape || matches!(node.op, Op::Elementwise(_)) || self.is_result_layout(node);
        let arg_use = if keeps_position {
            FusedUse { depth, ..user }
        } else {
            self.last_path.0 += 1;
            FusedUse {
                kernel: user.kernel,
                path: self.last_path,
                depth,
                is_repeated: user.is_repeated || self.repeats_argument(node, position),
                feeds_contraction: self.feeds_contraction(user, value, position),
                is_displaced: user.is_displaced || displaces_argument(node),
            }
        };
        self.uses[node.args[position].index()].push(arg_use);
    }

    /// Whether `node` is a transposition that a matrix product can absorb by writing its result in
    /// another order. It must be the product's only user, and leave the minor axis of `m` or of `n`
    /// as the minor axis in memory, so that the stores of a tile still coalesce.
    pub fn is_result_layout(&self, node: &Node) -> bool {
        let Op::Movement(Movement::Transpose(order)) = &node.op else { return false };
        let product = &self.graph[node.args[0]];
        let Op::Dot(dot) = &product.op else { return false };
        if self.user_counts[node.args[0].index()] != 1 {
            return false;
        }
        let is_long = |&axis: &usize| product.ty.shape[axis] > 1;
        let m_start = dot.batch[Side::Lhs].len();
        let n_start = m_start + dot.free(0, &self.graph[product.args[0]].ty).len();
        let minor_axis = order.iter().copied().rfind(is_long);
        minor_axis == (m_start..n_start).rfind(is_long)
            || minor_axis == (n_start..product.ty.rank()).rfind(is_long)
    }

    /// Whether the argument of `value` at `position` should be in memory for a contraction to copy.
    fn feeds_contraction(&self, user: FusedUse, value: Value, position: usize) -> bool {
        let node = &self.graph[value];
        if let Some(attention) = node.op.attention() {
            return position < attention.matrix_count() && !is_streamed_cache(node, position);
        }
        match Contraction::of(self.graph, value) {
            Some(contraction) if contraction.is_convolution() => true,
            // The large operand of a thin product is read only once, so cheap work on it, such as
            // dequantising weights, is better done while it is read.
            Some(contraction) => {
                let side = Side::BOTH[position];
                let is_read_once = contraction.shape().rows(side.other()) <= MAX_THIN_ROWS
                    && contraction.shape().rows(side) > MAX_THIN_ROWS;
                !(is_read_once && contraction.operands[side].len() >= MIN_LARGE_OPERAND)
            }
            // The indices of a gather are not copied into a tile.
            None if matches!(node.op, Op::Gather(_)) => user.feeds_contraction && position == 0,
            None => user.feeds_contraction,
        }
    }

    /// Whether `node` needs each element of its argument at `position` more than once.
    fn repeats_argument(&self, node: &Node, position: usize) -> bool {
        let arg = &self.graph[node.args[position]].ty;
        let windows_overlap = || match node.op.extent() {
            // A scan's windows overlap, but its template reads each element once.
            Some(Extent::Windows(sizes, windows)) if arg.rank() > 0 => {
                let reads = sizes.iter().product::<usize>().saturating_mul(node.ty.len());
                reads > arg.len() && Cumulation::of(arg, &sizes, &windows).is_none()
            }
            Some(Extent::Windows(..) | Extent::Axes(_)) | None => false,
        };
        match &node.op {
            Op::Movement(Movement::Broadcast { .. }) | Op::Gather(_) => arg.len() < node.ty.len(),
            // The padding value is a scalar.
            Op::Movement(Movement::Pad(_)) => arg.rank() == 0,
            Op::Movement(Movement::Concatenate(_)) => {
                self.device.gpu().is_some() && node.args.len() > MAX_COMPUTED_PARTS
            }
            Op::Dot(_) => true,
            Op::Pool(_) => windows_overlap(),
            Op::Compound(..) if is_streamed_cache(node, position) => false,
            Op::Compound(compound, _) => {
                // A sort with a limit reads again only the elements that it returns.
                matches!(
                    **compound,
                    Compound::Sort { limit: None, .. } | Compound::Call(Call::Attention { .. })
                ) || windows_overlap()
            }
            // The operands of a convolution are kept in memory because they feed a contraction.
            Op::Conv(_) => false,
            Op::Parameter(_)
            | Op::Constant(_)
            | Op::Iota(..)
            | Op::Elementwise(_)
            | Op::Movement(_)
            | Op::Reduce(_) => false,
        }
    }
}

/// Whether the argument of `node` at `position` is the keys or the values of a thin attention. Those
/// are read once or not at all, so work on them, such as dequantising, is better done as they are.
fn is_streamed_cache(node: &Node, position: usize) -> bool {
    node.op.attention().is_some_and(|attention| {
        attention.is_decoding()
            && attention.len_of(&attention.axes.rows) <= MAX_THIN_ROWS
            && (attention.products..attention.matrix_count()).contains(&position)
    })
}

fn displaces_argument(node: &Node) -> bool {
    match &node.op {
        Op::Movement(Movement::Transpose(order)) => order.last() != order.iter().max(),
        op => matches!(op, Op::Movement(Movement::Slice(_))),
    }
}
