//! Cuts a fusion into stages: each hero is materialised in turn, and then the outputs are.

use super::kernel::{Kernel, KernelBuilder};
use super::{attention, contraction, reduce, scatter, sort};
use crate::analysis::{ShortFft, heroes, is_hero};
use crate::index::Rows;
use crate::ops::{Call, Compound, Op};
use crate::{Graph, Value};
use minxla_toolchain::{Code, Diagnostic, Result};
use std::collections::BTreeMap;

/// The kernel for `fusion`, on a device with this many threads.
pub(crate) fn compile(fusion: &Graph, threads: usize) -> Result<Kernel> {
    let mut kernel = KernelBuilder::new(fusion, threads);
    for group in schedule_heroes(fusion) {
        let hero = group[0];
        let op = &fusion[hero].op;
        let not_a_kernel =
            || Diagnostic::new(Code::Internal, format!("a CPU kernel cannot do {}", op.name()));
        match op {
            Op::Reduce(_) | Op::Pool(_) => reduce::emit(&mut kernel, &group)?,
            Op::Dot(_) | Op::Conv(_) => contraction::emit(&mut kernel, hero)?,
            Op::Compound(compound, _) => match &**compound {
                Compound::Fold(_) => reduce::emit(&mut kernel, &group)?,
                Compound::Scatter(op) => scatter::emit(&mut kernel, hero, op)?,
                Compound::Sort { axis, before, .. } => sort::emit(&mut kernel, hero, *axis, before),
                Compound::Call(Call::Attention { attention, .. }) => {
                    attention::emit(&mut kernel, hero, attention)
                }
                Compound::Call(call) => {
                    kernel.fft(hero, ShortFft::of(call).ok_or_else(not_a_kernel)?)
                }
                Compound::While { .. } | Compound::Case(_) => return Err(not_a_kernel()),
            },
            Op::Parameter(_)
            | Op::Constant(_)
            | Op::Iota(..)
            | Op::Elementwise(_)
            | Op::Movement(_)
            | Op::Gather(_) => return Err(not_a_kernel()),
        }
    }
    Ok(kernel.finish())
}

/// What heroes of one depth must have in common to share a sweep.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum SweepSharing {
    /// Reductions with a built-in combiner, which combine the same positions.
    Reduction {
        shape: Vec<usize>,
        axes: Vec<usize>,
    },
    Alone(Value),
}

/// The heroes in topological order. Sibling reductions are grouped, so that they read their common
/// input once.
fn schedule_heroes(fusion: &Graph) -> Vec<Vec<Value>> {
    // The depth of a value is the greatest number of heroes on a path to it. So heroes of one depth
    // are independent.
    let mut depths: Vec<usize> = Vec::new();
    for (_, node) in fusion.nodes() {
        let deepest_arg = node.args.iter().map(|arg| depths[arg.index()]).fold(0, usize::max);
        depths.push(deepest_arg + usize::from(is_hero(&node.op)));
    }

    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for hero in heroes(fusion) {
        let sharing = match Rows::of(fusion, hero) {
            Some(Rows { shape, axes }) if matches!(fusion[hero].op, Op::Reduce(_)) => {
                SweepSharing::Reduction { shape, axes }
            }
            Some(_) | None => SweepSharing::Alone(hero),
        };
        groups.entry((depths[hero.index()], sharing)).or_default().push(hero);
    }
    groups.into_values().collect()
}
