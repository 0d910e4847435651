//! Follows a position down through a graph, to learn which elements it is computed from.

use super::Index;
use super::maps::{Point, source};
use crate::ops::{Movement, Op};
use crate::{Graph, Value};
use foldhash::HashSet;

/// The parameters and heroes that `value` needs at the row-major `position`, each with the position
/// that it is needed at, unless that depends on data. It does not look behind a hero.
pub(crate) fn reads(
    graph: &Graph,
    value: Value,
    position: Option<&Index>,
) -> Vec<(Value, Option<Index>)> {
    let start: Option<Point> = position.map(|it| it.unflatten(&graph[value].ty.shape));
    let (mut stack, mut seen, mut found) = (vec![(value, start)], HashSet::default(), Vec::new());
    while let Some((value, point)) = stack.pop() {
        let node = &graph[value];
        if !seen.insert((value, point.clone())) || node.ty.is_empty() {
            continue;
        }
        match &node.op {
            Op::Constant(_) | Op::Iota(..) => {}
            Op::Elementwise(_) => stack.extend(node.args.iter().map(|&arg| (arg, point.clone()))),
            Op::Gather(gather) => {
                let indices = &graph[node.args[1]].ty;
                let components = 0..gather.slices.starts.len();
                let at = |component| {
                    point.as_ref().map(|it| gather.slices.index(it, indices, component))
                };
                stack.extend(
                    components.map(|it| (node.args[1], at(it))).chain([(node.args[0], None)]),
                );
            }
            Op::Movement(op) => {
                let mut start = 0;
                for (number, &arg) in node.args.iter().enumerate() {
                    let from = &graph[arg].ty.shape;
                    let moved = |point: &Point| match op {
                        Movement::Pad(_) if number == 1 => Point::new(),
                        _ => source(op, point, &node.ty.shape, from, start).point,
                    };
                    stack.push((arg, point.as_ref().map(moved)));
                    start += if let &Movement::Concatenate(axis) = op { from[axis] } else { 0 };
                }
            }
            _ => found.push((value, point.map(|it| Index::flatten(&it, &node.ty.shape)))),
        }
    }
    found
}
