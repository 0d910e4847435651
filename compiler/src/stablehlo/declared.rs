//! The types that a program declares, of which a graph has only arrays with static shapes.

use crate::{DType, Type};
use std::fmt;

/// The length of each axis, where it is known.
pub(super) type Sizes = Vec<Option<usize>>;

#[derive(Clone, PartialEq)]
pub(super) enum Declared {
    Array(Type),
    /// An array with a `?` in its shape.
    Dynamic(DType, Sizes),
    Tuple(Vec<Declared>),
    /// The text of an array with too many axes or elements.
    TooLarge(String),
    /// The text of a type that minxla lacks.
    Lacking(String),
}

impl Declared {
    /// The array of elements that MLIR calls `element`.
    pub fn array(element: &str, sizes: Sizes) -> Self {
        let known = DType::from_mlir_name(if element == "index" { "i64" } else { element });
        let Some(dtype) = known else { return Self::Lacking(tensor_text(element, &sizes)) };
        let least = Type::new(dtype, Vec::from_iter(sizes.iter().map(|it| it.unwrap_or(1))));
        if least.check().is_err() {
            Self::TooLarge(tensor_text(element, &sizes))
        } else if sizes.contains(&None) {
            Self::Dynamic(dtype, sizes)
        } else {
            Self::Array(least)
        }
    }

    /// The empty array that stands for a token. [Effects](super::effects) are ordered without those.
    pub fn token() -> Self {
        Self::Array(Type::new(DType::Bool, [0]))
    }

    /// The type that is just this `name`. A number is an array with no axes.
    pub fn named(name: &str) -> Self {
        match (name, Self::array(name, Vec::new())) {
            ("!stablehlo.token" | "!mhlo.token", _) => Self::token(),
            (_, number @ Self::Array(_)) => number,
            _ => Self::Lacking(name.into()),
        }
    }

    pub fn ty(&self) -> Option<&Type> {
        match self {
            Self::Array(ty) => Some(ty),
            _ => None,
        }
    }

    /// Whether a value that is declared so may be of type `ty`.
    pub fn admits(&self, ty: &Type) -> bool {
        match self {
            Self::Array(own) => own == ty,
            Self::Dynamic(dtype, sizes) => *dtype == ty.dtype && fits(sizes, &ty.shape),
            _ => false,
        }
    }

    /// The types within it that are no tuples, in order.
    pub fn leaves(&self) -> Vec<&Self> {
        match self {
            Self::Tuple(members) => members.iter().flat_map(Self::leaves).collect(),
            leaf => vec![leaf],
        }
    }
}

/// Whether `shape` has the lengths that are known of `sizes`.
pub(super) fn fits(sizes: &[Option<usize>], shape: &[usize]) -> bool {
    sizes.len() == shape.len()
        && sizes.iter().zip(shape).all(|(size, &length)| size.is_none_or(|it| it == length))
}

fn size_text(size: &Option<usize>) -> String {
    size.map_or("?".into(), |it| it.to_string())
}

fn tensor_text(element: &str, sizes: &[Option<usize>]) -> String {
    format!("tensor<{}{element}>", String::from_iter(sizes.iter().map(|it| size_text(it) + "x")))
}

impl fmt::Display for Declared {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Array(ty) => ty.fmt(f),
            Self::Dynamic(dtype, sizes) => {
                write!(f, "{dtype}[{}]", Vec::from_iter(sizes.iter().map(size_text)).join(", "))
            }
            Self::Tuple(members) => {
                write!(f, "({})", Vec::from_iter(members.iter().map(Self::to_string)).join(", "))
            }
            Self::TooLarge(text) | Self::Lacking(text) => text.fmt(f),
        }
    }
}
