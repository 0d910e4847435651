//! Finds a [quantised matrix](crate::composite::quantised) that is being unpacked, so that a product
//! can do that as it reads.

use crate::composite::quantised::{GROUP_LEN, Quantisation, dequantise};
use crate::ops::{Binary, Elementwise, Op};
use crate::{DType, Graph, Trace, Type, Value};

/// The values of one application of [`dequantise`].
pub(crate) struct Dequantised {
    pub quantisation: Quantisation,
    pub codes: Value,
    pub scales: Value,
    /// Its result, and all that is between that and its arguments.
    pub computed: Vec<Value>,
}

impl Dequantised {
    /// The one that `value` is the result of, if it is one.
    pub fn of(graph: &Graph, value: Value) -> Option<Self> {
        let node = &graph[value];
        if node.op != Op::Elementwise(Elementwise::Binary(Binary::Mul)) {
            return None;
        }
        let codes = match node.ty.shape[..] {
            [rows, groups, GROUP_LEN] => Type::new(DType::I8, [rows, groups, GROUP_LEN]),
            [rows, groups, 2, half] if 2 * half == GROUP_LEN => {
                Type::new(DType::U8, [rows, groups, half])
            }
            _ => return None,
        };
        let scales = Type::new(DType::Bf16, &codes.shape[..2]);
        let pattern = Trace::build([&codes, &scales], |_, x| vec![dequantise(x[0], x[1])]).ok()?;

        let mut arguments = [value; 2];
        let mut computed = Vec::new();
        let mut pairs = vec![(pattern.outputs[0], value)];
        while let Some((expected, found)) = pairs.pop() {
            let (wanted, node) = (&pattern[expected], &graph[found]);
            if matches!(wanted.op, Op::Parameter(_)) && wanted.ty == node.ty {
                arguments[expected.index()] = found;
            } else if wanted.op == node.op {
                computed.push(found);
                pairs.extend(wanted.args.iter().copied().zip(node.args.iter().copied()));
            } else {
                return None;
            }
        }
        let quantisation = Quantisation::of_codes(codes.dtype)?;
        Some(Self { quantisation, codes: arguments[0], scales: arguments[1], computed })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_kinds_are_found_and_other_products_are_not() {
        let scales = Type::new(DType::Bf16, [5, 3]);
        for (dtype, len, kind) in
            [(DType::I8, 32, Quantisation::Int8), (DType::U8, 16, Quantisation::Int4)]
        {
            let codes = Type::new(dtype, [5, 3, len]);
            let graph = Trace::build([&scales, &codes], |_, x| {
                let elements = dequantise(x[1], x[0]);
                vec![elements, elements * elements]
            });
            let graph = graph.unwrap();
            let found = Dequantised::of(&graph, graph.outputs[0]).unwrap();
            assert_eq!(
                (found.quantisation, found.codes.index(), found.scales.index()),
                (kind, 1, 0)
            );
            assert!(Dequantised::of(&graph, graph.outputs[1]).is_none());
        }
    }
}
