//! A graph within an operation.

use super::{Graph, Node};
use crate::ops::{Binary, Elementwise, Movement, Op};
use crate::{DType, Type};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash, Hasher};
use std::sync::Arc;

/// The body of a loop, a branch, a comparator or a combiner. It sees only its parameters, and is
/// cheap to clone, hash and compare.
#[derive(Clone, Debug)]
pub struct Region {
    graph: Arc<Graph>,
    hash: u64,
    pub(super) draws_seed: bool,
}

impl From<Graph> for Region {
    fn from(graph: Graph) -> Self {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(&graph);
        let draws_seed = graph.nodes().any(|(_, node)| node.op.draws_seed());
        Self { graph: Arc::new(graph), hash, draws_seed }
    }
}

impl std::ops::Deref for Region {
    type Target = Graph;

    fn deref(&self) -> &Graph {
        &self.graph
    }
}

impl PartialEq for Region {
    fn eq(&self, other: &Self) -> bool {
        self.hash == other.hash && self.graph == other.graph
    }
}

impl Eq for Region {}

impl Hash for Region {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl Region {
    /// Checks that it takes `parameters` and returns `results`.
    pub(crate) fn check(&self, parameters: &[&Type], results: &[&Type]) -> Result<(), String> {
        let list =
            |types: &[&Type]| Vec::from_iter(types.iter().map(|ty| ty.to_string())).join(", ");
        let own = [Vec::from_iter(self.parameters()), Vec::from_iter(self.results())];
        if own == [parameters, results] {
            return Ok(());
        }
        let [[takes, returns], [parameters, results]] =
            [[list(&own[0]), list(&own[1])], [list(parameters), list(results)]];
        Err(format!("its body is ({takes}) -> ({returns}), not ({parameters}) -> ({results})"))
    }

    /// Checks that it is a function from elements of these types to elements of those.
    pub(crate) fn check_scalar(&self, from: &[DType], to: &[DType]) -> Result<(), String> {
        let [from, to] =
            [from, to].map(|all| Vec::from_iter(all.iter().map(|&it| Type::new(it, []))));
        self.check(&Vec::from_iter(&from), &Vec::from_iter(&to))?;
        if self.is_scalar() { Ok(()) } else { Err("its body works on more than elements".into()) }
    }

    /// Whether a thread can evaluate it in registers, one element for each value.
    pub(crate) fn is_scalar(&self) -> bool {
        self.nodes().all(|(_, node)| {
            node.ty.len() == 1
                && matches!(
                    node.op,
                    Op::Parameter(_)
                        | Op::Constant(_)
                        | Op::Elementwise(_)
                        | Op::Movement(Movement::Reshape(_) | Movement::Broadcast { .. })
                )
        })
    }

    /// For a body that combines two tuples: the operation that gives element `position`, if that
    /// needs only the same element of each, and is associative and commutative.
    pub(crate) fn combiner(&self, position: usize) -> Option<Binary> {
        let node = &self[*self.outputs.get(position)?];
        let (&Op::Elementwise(Elementwise::Binary(op)), [a, b]) = (&node.op, &node.args[..]) else {
            return None;
        };
        let is_own =
            [a.min(b).index(), a.max(b).index()] == [position, position + self.outputs.len()];
        op.identity(node.ty.dtype).filter(|_| is_own).map(|_| op)
    }

    /// For a body that combines two tuples: whether it returns the second.
    pub(crate) fn overwrites(&self) -> bool {
        let count = self.outputs.len();
        self.outputs.iter().map(|output| output.index()).eq(count..2 * count)
    }

    /// For the body of a loop: the `marked` parameters, and those that come to depend on them.
    pub(crate) fn closure(&self, marked: &[bool], conduct: fn(&Node) -> bool) -> Vec<bool> {
        let reached = self.spread(marked, conduct);
        let next = Vec::from_iter(marked.iter().zip(reached).map(|(&own, reached)| own || reached));
        if next == marked { next } else { self.closure(&next, conduct) }
    }

    /// For the body of a loop: whether it returns its parameter `position` unchanged.
    pub(crate) fn keeps(&self, position: usize) -> bool {
        self.outputs[position].index() == position
    }
}
