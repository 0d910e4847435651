//! The dependencies between kernels while they are being merged: a directed acyclic graph whose
//! nodes can be contracted.

use foldhash::HashSet;
use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

#[derive(Default)]
struct DagNode {
    producers: BTreeSet<usize>,
    consumers: BTreeSet<usize>,
    /// Greater than the level of every producer, which bounds the search for a path.
    level: usize,
    /// Whether it has been contracted into another node.
    is_removed: bool,
}

/// Nodes are numbered in the order in which they are added.
#[derive(Default)]
pub(super) struct KernelDag {
    nodes: Vec<DagNode>,
}

impl KernelDag {
    /// Adds a node that depends on `producers`, and returns its number.
    pub fn add(&mut self, producers: BTreeSet<usize>) -> usize {
        let node = self.nodes.len();
        for &producer in &producers {
            debug_assert!(!self.nodes[producer].is_removed);
            self.nodes[producer].consumers.insert(node);
        }
        let level = self.level_after(&producers);
        self.nodes.push(DagNode { producers, level, ..DagNode::default() });
        node
    }

    /// Whether contracting `a` and `b` would make a cycle, which no order of launches could run.
    pub fn would_cycle(&self, a: usize, b: usize) -> bool {
        self.has_indirect_path(a, b) || self.has_indirect_path(b, a)
    }

    /// Whether `to` depends on `from` by way of a third node.
    fn has_indirect_path(&self, from: usize, to: usize) -> bool {
        let mut stack = Vec::from_iter(self.nodes[to].producers.iter().copied());
        stack.retain(|&producer| producer != from);
        let mut visited = HashSet::default();
        while let Some(node) = stack.pop() {
            if node == from {
                return true;
            }
            // A node at or below the level of `from` cannot depend on it.
            if self.nodes[node].level > self.nodes[from].level && visited.insert(node) {
                stack.extend(self.nodes[node].producers.iter().rev());
            }
        }
        false
    }

    /// Gives the edges of `removed` to `kept`. That must not [make a cycle](Self::would_cycle).
    pub fn contract(&mut self, kept: usize, removed: usize) {
        debug_assert_ne!(kept, removed);
        let tombstone = DagNode { is_removed: true, ..DagNode::default() };
        let old = std::mem::replace(&mut self.nodes[removed], tombstone);
        for producer in old.producers {
            self.nodes[producer].consumers.remove(&removed);
            self.connect(producer, kept);
        }
        for consumer in old.consumers {
            self.nodes[consumer].producers.remove(&removed);
            self.connect(kept, consumer);
        }

        // The new edges may put a node at or below a producer. Raising it may do so to others.
        let mut stack = Vec::from_iter(self.nodes[kept].consumers.iter().copied());
        stack.push(kept);
        while let Some(node) = stack.pop() {
            let level = self.level_after(&self.nodes[node].producers);
            if level > self.nodes[node].level {
                self.nodes[node].level = level;
                stack.extend(&self.nodes[node].consumers);
            }
        }
    }

    fn connect(&mut self, producer: usize, consumer: usize) {
        if producer != consumer {
            self.nodes[producer].consumers.insert(consumer);
            self.nodes[consumer].producers.insert(producer);
        }
    }

    fn level_after(&self, producers: &BTreeSet<usize>) -> usize {
        producers.iter().map(|&producer| self.nodes[producer].level + 1).max().unwrap_or(0)
    }

    /// The remaining nodes in a topological order. Of those that are ready, the one with the least
    /// `rank` goes first.
    pub fn topological_order<R: Ord>(&self, rank: impl Fn(usize) -> R) -> Vec<usize> {
        let mut waiting = Vec::from_iter(self.nodes.iter().map(|node| node.producers.len()));
        let mut ready = BinaryHeap::new();
        for (number, node) in self.nodes.iter().enumerate() {
            if !node.is_removed && node.producers.is_empty() {
                ready.push(Reverse((rank(number), number)));
            }
        }
        let mut order = Vec::new();
        while let Some(Reverse((_, number))) = ready.pop() {
            order.push(number);
            for &consumer in &self.nodes[number].consumers {
                waiting[consumer] -= 1;
                if waiting[consumer] == 0 {
                    ready.push(Reverse((rank(consumer), consumer)));
                }
            }
        }
        debug_assert!(waiting.iter().all(|&count| count == 0), "the kernels form a cycle");
        order
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dag(producers: &[&[usize]]) -> KernelDag {
        let mut dag = KernelDag::default();
        for own in producers {
            dag.add(own.iter().copied().collect());
        }
        dag
    }

    #[test]
    fn the_ends_of_a_diamond_cannot_be_contracted_and_its_sides_can() {
        let diamond = dag(&[&[], &[0], &[0], &[1, 2]]);
        assert!(diamond.would_cycle(0, 3));
        assert!(!diamond.would_cycle(1, 2));
        assert!(!diamond.would_cycle(1, 3));
    }

    #[test]
    fn a_contraction_makes_new_paths() {
        // The chains 0 ▸ 1 and 2 ▸ 3 ▸ 4 become 2 ▸ 3 ▸ (4 and 0) ▸ 1.
        let mut chains = dag(&[&[], &[0], &[], &[2], &[3]]);
        assert!(!chains.would_cycle(1, 3));
        chains.contract(0, 4);
        assert!(chains.would_cycle(1, 3));
        assert_eq!(chains.topological_order(|node| node), [2, 3, 0, 1]);
    }
}
