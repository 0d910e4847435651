//! Fuses what computes a matrix with its readers, if they are all reductions that can take it a
//! part at a time. [`ReducedMatrix`] says which can.

use super::FusionPiece;
use super::merge::fits_one_kernel;
use super::roots::Roots;
use crate::analysis::heroes;
use crate::analysis::reduced_matrix::ReducedMatrix;
use crate::ops::Op;
use crate::{GpuInfo, Graph, Value};
use foldhash::HashMap;
use std::collections::BTreeSet;

/// `pieces`, of which each such writer and its readers have become one.
pub(super) fn fuse(
    graph: &Graph,
    roots: &Roots,
    mut pieces: Vec<FusionPiece>,
    gpu: GpuInfo,
) -> Vec<FusionPiece> {
    let mut writer_of = HashMap::default();
    let mut readers_of = HashMap::<Value, Vec<usize>>::default();
    for (number, piece) in pieces.iter().enumerate() {
        writer_of.extend(piece.outputs.iter().map(|&output| (output, number)));
        for &input in &piece.inputs {
            readers_of.entry(input).or_default().push(number);
        }
    }

    // The pieces that have been fused, whose entries in those tables are out of date.
    let mut taken = BTreeSet::new();
    for writer in 0..pieces.len() {
        let &[matrix] = &pieces[writer].outputs[..] else { continue };
        let Some(readers) = readers_of.get(&matrix) else { continue };
        let own = &pieces[writer].graph;
        let is_source = heroes(own).any(|hero| matches!(own[hero].op, Op::Dot(_) | Op::Reduce(_)));
        let numbers = Vec::from_iter(readers.iter().copied().chain([writer]));
        if !is_source
            || graph.outputs.contains(&matrix)
            || numbers.iter().any(|number| taken.contains(number))
            || readers.iter().any(|&reader| !is_reduction(&pieces[reader]))
        {
            continue;
        }

        // The kernel runs in the place of the first reader, so all its inputs must be there by then.
        let place = readers[0];
        let members = Vec::from_iter(numbers.iter().map(|&number| &pieces[number]));
        let mut inputs = members.iter().flat_map(|member| &member.inputs);
        let is_early = |source: &usize| *source < place || readers.contains(source);
        let is_ready = inputs.all(|input| writer_of.get(input).is_none_or(is_early));
        if !is_ready || !fits_one_kernel(&members) {
            continue;
        }

        let outputs = readers.iter().flat_map(|&reader| pieces[reader].outputs.iter().copied());
        let outputs = Vec::from_iter(outputs);
        let computed = BTreeSet::from_iter(outputs.iter().copied().chain([matrix]));
        let fused = roots.piece(outputs, &computed);
        if ReducedMatrix::find(&fused.graph).is_some_and(|it| it.pays(&fused.graph, gpu)) {
            for &number in &numbers {
                pieces[number].outputs.clear();
            }
            pieces[place] = fused;
            taken.extend(numbers);
        }
    }
    pieces.retain(|piece| !piece.outputs.is_empty());
    pieces
}

fn is_reduction(piece: &FusionPiece) -> bool {
    heroes(&piece.graph).any(|hero| piece.graph[hero].op.extent().is_some())
}
