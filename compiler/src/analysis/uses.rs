//! The def-use edges of a graph.

use crate::{Graph, Value};

/// A graph, and the nodes that use each of its values.
pub(crate) struct UseGraph<'g> {
    pub graph: &'g Graph,
    users: Vec<Vec<Value>>,
}

impl<'g> UseGraph<'g> {
    pub fn new(graph: &'g Graph) -> Self {
        let mut users = vec![Vec::new(); graph.nodes().len()];
        for (value, node) in graph.nodes() {
            for arg in &node.args {
                users[arg.index()].push(value);
            }
        }
        Self { graph, users }
    }

    pub fn users(&self, value: Value) -> &[Value] {
        &self.users[value.index()]
    }

    pub fn is_output(&self, value: Value) -> bool {
        self.graph.outputs.contains(&value)
    }
}
