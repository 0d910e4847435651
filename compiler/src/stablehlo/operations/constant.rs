//! Constants: in decimal, in hex, or as a resource at the end of the file.

use super::site::{Lowered, Site, invalid, spread};
use crate::ops::Op;
use crate::stablehlo::tree::Attribute;
use crate::{DType, Literal, Scalar, Term, Type};

pub(super) fn constant<'t>(site: &Site<'_, 't>) -> Lowered<Term<'t>> {
    let ty = site.ty()?;
    let size = ty.dtype.bytes();
    let elements = match site.required("value")? {
        Attribute::Dense(elements, _) => elements,
        number @ Attribute::Word(_) => number,
        _ => return invalid("its value is no array"),
    };
    let bytes = match elements {
        Attribute::Resource(name) => {
            return invalid(format!("the file does not hold its resource `{name}`"));
        }
        // VHLO packs `i1` into bits, as MLIR used to. A byte of equal bits stands for them all.
        Attribute::Bytes(bytes)
            if ty.dtype == DType::Bool
                && bytes.len() == ty.len().div_ceil(8)
                && !matches!(bytes[..], [0 | 0xFF]) =>
        {
            (0..ty.len()).map(|at| bytes[at / 8] >> (at % 8) & 1).collect()
        }
        Attribute::Bytes(bytes) if ty.dtype == DType::Bool => {
            bytes.iter().map(|&it| it.min(1)).collect()
        }
        Attribute::Bytes(bytes) => bytes.to_vec(),
        _ => {
            let scalars = elements.words().into_iter().map(|word| {
                scalar(ty.dtype.real(), word)
                    .map_or_else(|| invalid(format!("{word} is no {}", ty.dtype)), Ok)
            });
            let scalars = scalars.collect::<Lowered<Vec<_>>>()?;
            scalars.into_iter().flat_map(Scalar::bytes).collect()
        }
    };
    let is_splat = bytes.len() == size && ty.len() != 1;
    let literal =
        Literal::from_bytes(if is_splat { Type::new(ty.dtype, []) } else { ty.clone() }, bytes);
    Ok(spread(site.trace.apply(Op::Constant(literal.or_else(invalid)?), &[]), &ty.shape))
}

/// Copies of a number, in the shape of its operand.
pub(super) fn like<'t>(site: &Site<'_, 't>) -> Lowered<Term<'t>> {
    let [x] = site.exactly()?;
    Ok(spread(constant(&Site { shape: Some(&[]), ..*site })?, &x.ty().shape))
}

fn scalar(dtype: DType, word: &str) -> Option<Scalar> {
    Some(match (word, word.strip_prefix("0x")) {
        ("true" | "false", _) => Scalar::from_int(dtype, (word == "true").into()),
        (_, Some(hex)) => Scalar::from_bits(dtype, u64::from_str_radix(hex, 16).ok()?),
        _ if dtype.is_float() => Scalar::from_f64(dtype, word.parse().ok()?),
        _ => {
            // MLIR's integers have no sign of their own.
            let range = dtype.as_integer(true).range().0..=dtype.as_integer(false).range().1;
            Scalar::from_int(dtype, word.parse().ok().filter(|it| range.contains(it))?)
        }
    })
}
