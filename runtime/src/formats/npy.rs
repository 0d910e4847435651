//! NumPy's `.npy` format.

use super::file::Outcome;
use crate::DType;
use minxla_compiler::{Literal, Type};
use std::io::{Read, Write};

/// How such a file starts.
pub const MAGIC: &[u8] = b"\x93NUMPY";

/// NumPy has no bf16, and saves JAX's as two bytes of no type.
const CODES: [(DType, &str); 15] = [
    (DType::Bool, "b1"),
    (DType::I8, "i1"),
    (DType::I16, "i2"),
    (DType::I32, "i4"),
    (DType::I64, "i8"),
    (DType::U8, "u1"),
    (DType::U16, "u2"),
    (DType::U32, "u4"),
    (DType::U64, "u8"),
    (DType::F16, "f2"),
    (DType::Bf16, "V2"),
    (DType::F32, "f4"),
    (DType::F64, "f8"),
    (DType::C64, "c8"),
    (DType::C128, "c16"),
];

/// The text of the header, which is a Python dictionary.
fn header_text(file: &mut impl Read) -> Option<String> {
    let (mut start, mut length, mut text) = ([0; 8], [0; 4], Vec::new());
    file.read_exact(&mut start)
        .ok()
        .filter(|()| start.starts_with(MAGIC) && (1..=3).contains(&start[6]))?;
    file.read_exact(&mut length[..if start[6] == 1 { 2 } else { 4 }]).ok()?;
    let length = u32::from_le_bytes(length);
    file.take(length.into())
        .read_to_end(&mut text)
        .ok()
        .filter(|&count| count == length as usize)?;
    Some(String::from_utf8_lossy(&text).replace('"', "'").split_whitespace().collect())
}

/// What `header` says: the type of an element, whether the first axis varies fastest, and the shape.
fn fields(header: &str) -> Option<(&str, bool, Vec<usize>)> {
    let after = |key: &str| Some(header.split_once(&format!("'{key}':"))?.1);
    let descr =
        after("descr")?.strip_prefix('\'').map_or(Some("records"), |it| it.split('\'').next())?;
    let is_fortran = ["False", "True"]
        .iter()
        .position(|it| after("fortran_order").is_some_and(|rest| rest.starts_with(it)))?
        == 1;
    let sizes = after("shape")?.strip_prefix('(')?.split_once(')')?.0.split_terminator(',');
    // Python 2 wrote an L after each.
    let shape = sizes.map(|size| size.trim_end_matches('L').parse().ok()).collect::<Option<_>>()?;
    Some((descr, is_fortran, shape))
}

/// What a file says of its array, so that a wrong one is refused before its elements are read.
pub struct Header {
    /// The type of the array.
    pub ty: Type,
    is_big_endian: bool,
    /// Whether the first axis varies fastest.
    is_fortran: bool,
}

impl Header {
    /// Reads the start of a file.
    pub fn read(file: &mut impl Read) -> Outcome<Self> {
        let text = header_text(file).unwrap_or_default();
        let (descr, is_fortran, shape) =
            fields(&text).ok_or("its header is damaged, or is not that of a .npy file")?;
        let (order, code) = descr.split_at_checked(1).unwrap_or_default();
        // JAX's narrow types are saved as a byte of no type, or as a float of one byte.
        let code = if matches!(code, "V1" | "f1") { "u1" } else { code };
        let (dtype, _) = CODES
            .iter()
            .find(|it| it.1 == code)
            .ok_or_else(|| format!("it holds '{descr}', which minxla lacks"))?;
        let ty = Type::new(*dtype, shape);
        ty.check()?;
        Ok(Self { ty, is_big_endian: order == ">", is_fortran })
    }

    /// Reads the rest of that file.
    pub fn read_array(self, file: impl Read) -> Outcome<Literal> {
        let ty = self.ty;
        let mut bytes = Vec::new();
        file.take(ty.bytes() as u64 + 1).read_to_end(&mut bytes)?;
        if bytes.len() > ty.bytes() {
            return Err(format!("there is more after its {ty}").into());
        }
        if self.is_big_endian {
            bytes.chunks_mut(ty.dtype.real().bytes()).for_each(<[u8]>::reverse);
        }
        let stored = Literal::from_bytes(ty, bytes)?;
        if self.is_fortran { from_columns(&stored) } else { Ok(stored) }
    }
}

/// The array that `file` holds.
pub fn read(mut file: impl Read) -> Outcome<Literal> {
    Header::read(&mut file)?.read_array(file)
}

/// The array whose elements `stored` has with the first axis varying fastest.
fn from_columns(stored: &Literal) -> Outcome<Literal> {
    let (ty, size) = (stored.ty(), stored.ty().dtype.bytes());
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(ty.bytes()).map_err(std::io::Error::from)?;
    for position in 0..ty.len() {
        let mirror = |(rest, at), &length| (rest / length, at * length + rest % length);
        let (_, at) = ty.shape.iter().rfold((position, 0), mirror);
        bytes.extend(&stored.bytes()[at * size..][..size]);
    }
    Ok(Literal::from_bytes(ty.clone(), bytes)?)
}

/// Writes a file that holds `array`.
pub fn write(array: &Literal, file: &mut dyn Write) -> Outcome<()> {
    let code = CODES.iter().find(|it| it.0 == array.ty().dtype).map_or("V1", |it| it.1);
    let shape = String::from_iter(array.ty().shape.iter().map(|size| format!("{size},")));
    let header = format!("{{'descr': '<{code}', 'fortran_order': False, 'shape': ({shape})}}");
    // The elements start at a multiple of 64 bytes.
    let header = format!("{header:0$}\n", (header.len() + 11).next_multiple_of(64) - 11);
    let length = (header.len() as u16).to_le_bytes();
    let parts = [MAGIC, &[1, 0], &length, header.as_bytes(), array.bytes()];
    Ok(parts.into_iter().try_for_each(|part| file.write_all(part))?)
}
