//! The matrices that [`Dense`](super::Dense) and [`Embedding`](super::Embedding) take.

use super::layers::{narrow, widen};
use crate::array::promote;
use crate::sealed::Sealed;
use crate::{Array, DType, Precision, Result, Tree, tree};
use minxla_compiler::composite::quantised::{GROUP_LEN, Quantisation, dequantise, quantise};
use minxla_compiler::ops::Dot;
use minxla_compiler::{Scalar, Term, Type};

/// An [`Array`] or a [`Weight`].
pub trait Matrix: Tree + Sealed {
    /// From `[.., inputs]` to `[.., outputs]`.
    #[doc(hidden)]
    #[track_caller]
    fn project(&self, x: &Array, precision: Precision) -> Array;

    /// The row of each of `ids`.
    #[doc(hidden)]
    #[track_caller]
    fn rows(&self, ids: &Array) -> Array;
}

impl Matrix for Array {
    fn project(&self, x: &Array, precision: Precision) -> Array {
        x.matmul_with(self, precision)
    }

    fn rows(&self, ids: &Array) -> Array {
        self.take(ids, 0)
    }
}

/// A matrix with a row for each output of a `Dense` or each id of an `Embedding`, as PyTorch has it. So
/// one `Weight` can serve both, and a checkpoint's needs no copy.
///
/// It holds floats, or is quantised. Either way it is widened within a product, and never in memory.
///
/// ```
/// use minxla::nn::{Dense, Quantisation, Weight};
/// use minxla::random;
///
/// let dense = Dense::new(&random::key(0), 64, 8);
/// let weight = Weight::new(dense.weight.t()).quantise(Quantisation::Int8)?;
/// let small = Dense::from_weights(weight, dense.bias.clone());
///
/// let x = random::normal(&random::key(1), [64]);
/// assert!((small.apply(&x) - dense.apply(&x)).abs().max([0]).item::<f32>()? < 0.03);
/// # Ok::<(), minxla::Diagnostic>(())
/// ```
#[derive(Clone, Debug)]
pub struct Weight {
    /// The floats, or the codes.
    values: Array,
    scales: Option<Array>,
    /// The length of a row, without the zeros that fill its last group.
    columns: usize,
}

tree!(Weight { values, scales; columns });

impl Sealed for Weight {}

impl Weight {
    /// The one that holds `matrix` as it is.
    #[track_caller]
    pub fn new(matrix: Array) -> Self {
        match matrix.shape() {
            Ok(&[_, columns]) => Self { values: matrix, scales: None, columns },
            _ => {
                let values = matrix.map("Weight::new", |_| Err("it needs a matrix".into()));
                Self { values, scales: None, columns: 0 }
            }
        }
    }

    /// One that is quantised already, with `bf16` `scales` of `[rows, groups]`. The `codes` are those of
    /// ggml's blocks: `i8[rows, groups, 32]` as in Q8_0, or `u8[rows, groups, 16]` as in Q4_0.
    #[track_caller]
    pub fn from_codes(codes: Array, scales: Array) -> Self {
        let columns = unpack(&codes, &scales).shape().map(|shape| shape[1]);
        match columns {
            Ok(columns) => Self { values: codes, scales: Some(scales), columns },
            Err(error) => Self::new(Array::new(Err(error))),
        }
    }

    /// The same matrix in fewer bits. It is computed at once, so that the original can be freed.
    #[track_caller]
    pub fn quantise(&self, quantisation: Quantisation) -> Result<Self> {
        let [values, scales] = Array::compose_all("quantise", &[&self.to_array()], |_, args| {
            if !args[0].dtype().is_float() {
                return Err("it needs floats".into());
            }
            let padded = in_whole_groups(args[0]);
            let shape = padded.ty().shape;
            Ok(quantise(padded.reshape(&[shape[0], shape[1] / GROUP_LEN, GROUP_LEN]), quantisation))
        });
        let quantised = Self { values, scales: Some(scales), columns: self.columns };
        tree::eval(&quantised)?;
        Ok(quantised)
    }

    /// Its elements. Those of a quantised one are `f32`.
    #[track_caller]
    pub fn to_array(&self) -> Array {
        match &self.scales {
            Some(scales) => unpack(&self.values, scales).slice(0..self.columns, 1),
            None => self.values.clone(),
        }
    }

    /// How many rows and columns it has, or the error that it holds.
    pub fn shape(&self) -> Result<[usize; 2]> {
        Ok([self.values.shape()?.first().copied().unwrap_or(0), self.columns])
    }

    /// `x matrixᵀ`, where `matrix` is its elements.
    #[track_caller]
    fn product(&self, x: &Array, matrix: &Array, precision: Precision) -> Array {
        Array::compose("Dense::apply", &[x, matrix], |_, args| {
            let [mut x, matrix] = [args[0], args[1]];
            if x.ty().shape.last() != Some(&self.columns) {
                return Err(format!("the layer takes {} features", self.columns));
            }
            if self.scales.is_some() {
                x = in_whole_groups(x);
            }
            let dtype = promote(x.dtype(), matrix.dtype());
            let contracting = [vec![x.ty().rank() - 1], vec![1]];
            let dot = Dot { batch: Default::default(), contracting, precision };
            Ok(x.convert(dtype).with(dot, matrix.convert(dtype)))
        })
    }
}

/// `x` with zeros after its last axis, up to a multiple of a group.
fn in_whole_groups(x: Term) -> Term {
    let ty = x.ty();
    let (last, len) = (ty.rank() - 1, ty.shape[ty.rank() - 1]);
    x.pad_axis(last, (0, len.next_multiple_of(GROUP_LEN) - len), Scalar::from_int(ty.dtype, 0))
}

/// The rows of a quantised matrix, in whole groups.
#[track_caller]
fn unpack(codes: &Array, scales: &Array) -> Array {
    Array::compose("dequantise", &[codes, scales], |_, args| {
        let [codes, scales] = [args[0].ty(), args[1].ty()];
        match (codes.dtype, &codes.shape[..]) {
            (DType::I8, &[rows, groups, 32]) | (DType::U8, &[rows, groups, 16])
                if scales == Type::new(DType::Bf16, [rows, groups]) =>
            {
                Ok(dequantise(args[0], args[1]).reshape(&[rows, groups * GROUP_LEN]))
            }
            _ => Err("these are not the codes and the bf16 scales of a quantised weight".into()),
        }
    })
}

impl Matrix for Weight {
    fn project(&self, x: &Array, precision: Precision) -> Array {
        let Some(scales) = &self.scales else { return self.product(x, &self.values, precision) };
        // TF32 holds all of a 16-bit `x`, and more of a weight than that type would.
        let is_narrow = matches!(x.dtype(), Ok(DType::F16 | DType::Bf16));
        let precision = if is_narrow { Precision::Tf32 } else { precision };
        narrow(self.product(&widen(x), &unpack(&self.values, scales), precision), x)
    }

    fn rows(&self, ids: &Array) -> Array {
        let Some(scales) = &self.scales else { return self.values.take(ids, 0) };
        let shape = ids.shape().unwrap_or_default();
        let list = ids.flatten(0);
        let rows = unpack(&self.values.take(&list, 0), &scales.take(&list, 0));
        rows.slice(0..self.columns, 1).reshape([shape, &[self.columns]].concat())
    }
}
