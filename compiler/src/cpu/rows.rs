//! Loop-invariant code motion within a block: what is the same all along a row of lanes is computed
//! for one lane of each row.
//!
//! So a gather of rows clamps each index once and then copies whole rows, where it would otherwise
//! work out an address for each element.

use super::sweep::{Instruction, Loop, Opcode};
use crate::index::Index;
use foldhash::HashMap;

/// Shorter rows are not worth a loop each.
const MIN_ROW_LENGTH: usize = 8;

/// An address whose lanes lie in the same pattern in every block.
pub(super) struct RegularAddress {
    pub index: Index,
    /// See [`AccessPattern::is_in_bounds`](super::AccessPattern::is_in_bounds).
    pub is_in_bounds: bool,
    /// Whether it has a position for each row, and not for each lane.
    pub is_per_row: bool,
    /// Whether it has a position for each lane, and its offsets one for each row.
    pub has_row_offsets: bool,
}

impl RegularAddress {
    pub fn new(index: Index, is_in_bounds: bool) -> Self {
        Self { index, is_in_bounds, is_per_row: false, has_row_offsets: false }
    }
}

/// How many different values a register may hold in one block.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Variation {
    Uniform,
    PerRow,
    PerLane,
}

/// Takes and returns SSA code, in which instruction `i` defines value `i`.
pub(super) fn compute_once_for_each_row(
    ssa: Vec<Instruction<RegularAddress>>,
    vectorised: &[Loop],
) -> Vec<Instruction<RegularAddress>> {
    let [row @ Loop { tile: MIN_ROW_LENGTH.., .. }, _, ..] = vectorised else { return ssa };
    let variation_of = |index: &Index| {
        if index.mentions(row.variable) {
            Variation::PerLane
        } else if vectorised[1..].iter().any(|it| index.mentions(it.variable)) {
            Variation::PerRow
        } else {
            Variation::Uniform
        }
    };

    let mut code = Vec::new();
    let mut variations = Vec::new();
    let mut renamed = Vec::new();
    let mut repeats = HashMap::default();
    for Instruction { opcode, args, .. } in ssa {
        let index = opcode.address().map(|address| &address.index);
        let own =
            if opcode.is_store() { Some(Variation::PerLane) } else { index.map(variation_of) };
        let variation = args.iter().map(|&arg| variations[arg]).chain(own).max();
        let variation = variation.unwrap_or(Variation::Uniform);

        // Offsets can move whole rows, if the lanes of each are evenly spaced.
        let offsets_at = usize::from(opcode.is_store());
        let has_row_offsets = variation == Variation::PerLane
            && index.is_some_and(|index| index.slope(row.variable).is_some())
            && args.get(offsets_at).is_some_and(|&arg| variations[arg] == Variation::PerRow);

        let mut new_args = Vec::new();
        for (position, &arg) in args.iter().enumerate() {
            let must_spread = variation == Variation::PerLane
                && variations[arg] == Variation::PerRow
                && !(has_row_offsets && position == offsets_at);
            new_args.push(if must_spread {
                let opcode = Opcode::Repeat { times: row.tile };
                *repeats.entry(arg).or_insert_with(|| push(&mut code, opcode, vec![renamed[arg]]))
            } else {
                renamed[arg]
            });
        }
        let is_per_row = variation == Variation::PerRow;
        let opcode = opcode.map_address(|it| RegularAddress { is_per_row, has_row_offsets, ..it });
        renamed.push(push(&mut code, opcode, new_args));
        variations.push(variation);
    }
    code
}

fn push<A>(code: &mut Vec<Instruction<A>>, opcode: Opcode<A>, args: Vec<usize>) -> usize {
    let result = code.len();
    code.push(Instruction { opcode, args, result });
    result
}
