//! Fuses the steps of Horner's rule into one instruction. Most special functions are polynomials.
//!
//! Each step is one multiply-add, but as an instruction of its own it also takes three loads and a store.

use super::sweep::{Instruction, Opcode};
use crate::DType;
use crate::ops::Elementwise;

const FMA: Elementwise = Elementwise::Fma;

/// Rewrites SSA code, in which instruction `i` defines value `i`. The earlier steps are left for DCE.
pub(super) fn fuse_polynomials<Address>(ssa: &mut [Instruction<Address>]) {
    for position in 0..ssa.len() {
        let Instruction { opcode: Opcode::Apply { op: FMA, dtype: DType::F32 }, args, .. } =
            &ssa[position]
        else {
            continue;
        };
        let &[sum, x, addend] = &args[..] else { continue };
        let Opcode::Splat(coefficient) = ssa[addend].opcode else { continue };
        let mut coefficients = match &ssa[sum].opcode {
            &Opcode::Splat(leading) => vec![leading],
            Opcode::Polynomial(higher) if ssa[sum].args == [x] => higher.clone(),
            _ => continue,
        };
        coefficients.push(coefficient);
        ssa[position].opcode = Opcode::Polynomial(coefficients);
        ssa[position].args = vec![x];
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Scalar;
    use crate::cpu::builder::{Dimension, SweepBuilder};
    use crate::cpu::sweep::{Allocation, MemRef};

    #[test]
    fn a_polynomial_ends_where_its_variable_changes() {
        let allocation = Allocation::Operand(0);
        let memory = MemRef { allocation, offset: 0, len: 16, dtype: DType::F32 };
        let (mut builder, [i]) = SweepBuilder::new([Dimension::parallel(8)]);
        let x = builder.load(memory, i.clone());
        let y = builder.load(memory, i + 8);
        let mut sum = builder.constant(DType::F32, 1);
        for (variable, coefficient) in [(x, 2), (x, 3), (y, 4)] {
            let coefficient = builder.constant(DType::F32, coefficient);
            sum = builder.apply(FMA, &[sum, variable, coefficient]);
        }

        let mut ssa = builder.instructions;
        fuse_polynomials(&mut ssa);
        let last = &ssa[sum.number];
        assert_eq!(last.opcode, Opcode::Apply { op: FMA, dtype: DType::F32 });
        let coefficients = [1, 2, 3].map(|it| Scalar::from_int(DType::F32, it));
        assert_eq!(ssa[last.args[0]].opcode, Opcode::Polynomial(coefficients.into()));
        assert_eq!(ssa[last.args[0]].args, [x.number]);
    }
}
