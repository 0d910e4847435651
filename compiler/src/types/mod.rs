//! The types of arrays.

mod element;
mod float;

pub use element::DType;
pub(crate) use float::{FloatFormat, Specials};

use std::fmt;

/// The element type and the shape of an array. Elements lie in row-major order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Type {
    /// The type of its elements.
    pub dtype: DType,
    /// The length of each axis.
    pub shape: Vec<usize>,
}

impl Type {
    /// The most axes that an array can have.
    pub const MAX_RANK: usize = 32;
    /// The most elements that an array can have. It keeps all index arithmetic within an `i64`.
    pub const MAX_LEN: usize = 1 << 48;

    /// An array type.
    #[inline(never)]
    pub fn new(dtype: DType, shape: impl Into<Vec<usize>>) -> Self {
        Self { dtype, shape: shape.into() }
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    #[inline(never)]
    pub fn len(&self) -> usize {
        self.shape.iter().product()
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.shape.contains(&0)
    }

    /// The size of all elements.
    #[inline(never)]
    pub fn bytes(&self) -> usize {
        self.len() * self.dtype.bytes()
    }

    /// The lengths of some of its axes.
    pub fn sizes(&self, axes: &[usize]) -> Vec<usize> {
        axes.iter().map(|&axis| self.shape[axis]).collect()
    }

    /// Its axes other than `axes`, in order.
    pub fn other_axes(&self, axes: &[usize]) -> Vec<usize> {
        (0..self.rank()).filter(|axis| !axes.contains(axis)).collect()
    }

    /// Says why an array cannot have this type, if it is past the limits.
    pub fn check(&self) -> Result<(), String> {
        let len = self.shape.iter().try_fold(1usize, |len, &size| len.checked_mul(size.max(1)));
        if self.rank() > Self::MAX_RANK {
            Err(format!("an array can have {} axes, not {}", Self::MAX_RANK, self.rank()))
        } else if len.is_none_or(|len| len > Self::MAX_LEN) {
            Err(format!("{self} has more than 2^48 elements"))
        } else {
            Ok(())
        }
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{:?}", self.dtype, self.shape)
    }
}
