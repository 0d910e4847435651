//! Shapes in XLA's sense: an element type, dimensions and a layout.

use crate::Layout;
use crate::error::{lack, misuse};
use crate::sys::*;
use minxla::{DType, Result};
use minxla_compiler::Type;
use std::fmt;
use std::sync::Arc;

#[derive(PartialEq)]
pub struct Shape {
    /// The array as the caller sees it.
    pub ty: Type,
    /// The dimensions of `ty`, in the form that the caller reads.
    pub dimensions: Vec<i64>,
    pub layout: Arc<Layout>,
}

impl Shape {
    pub fn new(ty: Type, layout: Layout) -> Self {
        let dimensions = ty.shape.iter().map(|&size| size as i64).collect();
        Self { ty, dimensions, layout: layout.into() }
    }

    /// The array as the runtime holds it: row-major, with its axes in the layout's order.
    pub fn physical_type(&self) -> Type {
        Type::new(self.ty.dtype, self.layout.permute(&self.ty.shape))
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.ty, self.layout)
    }
}

const ELEMENT_TYPES: [(DType, PJRT_Buffer_Type); DType::ALL.len()] = [
    (DType::Bool, PJRT_Buffer_Type_PRED),
    (DType::I8, PJRT_Buffer_Type_S8),
    (DType::I16, PJRT_Buffer_Type_S16),
    (DType::I32, PJRT_Buffer_Type_S32),
    (DType::I64, PJRT_Buffer_Type_S64),
    (DType::U8, PJRT_Buffer_Type_U8),
    (DType::U16, PJRT_Buffer_Type_U16),
    (DType::U32, PJRT_Buffer_Type_U32),
    (DType::U64, PJRT_Buffer_Type_U64),
    (DType::F16, PJRT_Buffer_Type_F16),
    (DType::Bf16, PJRT_Buffer_Type_BF16),
    (DType::F32, PJRT_Buffer_Type_F32),
    (DType::F64, PJRT_Buffer_Type_F64),
    (DType::C64, PJRT_Buffer_Type_C64),
    (DType::C128, PJRT_Buffer_Type_C128),
    (DType::I2, PJRT_Buffer_Type_S2),
    (DType::I4, PJRT_Buffer_Type_S4),
    (DType::U2, PJRT_Buffer_Type_U2),
    (DType::U4, PJRT_Buffer_Type_U4),
    (DType::F8E4M3Fn, PJRT_Buffer_Type_F8E4M3FN),
    (DType::F8E5M2, PJRT_Buffer_Type_F8E5M2),
    (DType::F8E4M3, PJRT_Buffer_Type_F8E4M3),
    (DType::F8E3M4, PJRT_Buffer_Type_F8E3M4),
    (DType::F8E4M3Fnuz, PJRT_Buffer_Type_F8E4M3FNUZ),
    (DType::F8E5M2Fnuz, PJRT_Buffer_Type_F8E5M2FNUZ),
    (DType::F8E4M3B11Fnuz, PJRT_Buffer_Type_F8E4M3B11FNUZ),
    (DType::F8E8M0Fnu, PJRT_Buffer_Type_F8E8M0FNU),
    (DType::F6E2M3Fn, PJRT_Buffer_Type_F6E2M3FN),
    (DType::F6E3M2Fn, PJRT_Buffer_Type_F6E3M2FN),
    (DType::F4E2M1Fn, PJRT_Buffer_Type_F4E2M1FN),
];

pub fn element_type(dtype: DType) -> PJRT_Buffer_Type {
    let found = ELEMENT_TYPES.iter().find(|(ours, _)| *ours == dtype);
    found.map_or(PJRT_Buffer_Type_INVALID, |&(_, theirs)| theirs)
}

pub fn array_type(kind: PJRT_Buffer_Type, dimensions: &[i64]) -> Result<Type> {
    // The reader makes a token an empty array too.
    if kind == PJRT_Buffer_Type_TOKEN {
        return Ok(Type::new(DType::Bool, [0]));
    }
    let (dtype, _) =
        ELEMENT_TYPES.iter().find(|(_, theirs)| *theirs == kind).ok_or_else(|| match kind {
            self::PJRT_Buffer_Type_INVALID => misuse("an array has no element type"),
            self::PJRT_Buffer_Type_S1 | self::PJRT_Buffer_Type_U1 => lack("integers of one bit"),
            _ => lack(&format!("the element type that PJRT numbers {kind}")),
        })?;
    let shape = dimensions.iter().map(|&it| usize::try_from(it)).collect::<Result<Vec<_>, _>>();
    let ty = Type::new(*dtype, shape.map_err(|_| misuse(format!("{dimensions:?} is no shape")))?);
    ty.check().map(|()| ty).map_err(misuse)
}
