//! Attributes, types and locations. Each starts with a code that its dialect has given its kind.

use super::cursor::Cursor;
use super::tables::{Entry, Tables};
use crate::Source;
use crate::stablehlo::declared::Declared;
use crate::stablehlo::locations::{Locations, Part};
use crate::stablehlo::tree::{Attribute, Location, MAX_NESTING, Operation, Parsed, Record};

/// VHLO's types that hold no other, by code, and those that minxla only needs to name.
#[rustfmt::skip]
const VHLO_TYPES: [&str; 43] = [
    "i1", "complex", "bf16", "f16", "f32", "f64", "f8E4M3FN", "f8E5M2", "function", "index",
    "i4", "i8", "i16", "i32", "i64", "ui4", "ui8", "ui16", "ui32", "ui64",
    "tensor", "tensor<?>", "!stablehlo.token", "tuple", "!quant.uniform", "tensor<*>", "witness",
    "f8E4M3FNUZ", "f8E5M2FNUZ", "f8E4M3B11FNUZ", "!quant.uniform", "i2", "ui2", "none", "tf32",
    "f8E4M3", "f8E3M4", "f4E2M1FN", "f6E2M3FN", "f6E3M2FN", "f8E8M0FNU", "memref", "future",
];

impl Tables<'_> {
    pub(super) fn declared(&self, entry: &Entry) -> Parsed<Declared> {
        self.declared_within(entry, 0)
    }

    /// A type that is within `depth` tuples.
    fn declared_within(&self, entry: &Entry, depth: usize) -> Parsed<Declared> {
        let mut cursor = entry.bytes;
        let name = type_name(entry, &mut cursor)?;
        if depth > 0 {
            self.spend(&cursor, size_of::<Declared>())?;
        }
        if depth > MAX_NESTING {
            return cursor.fail(format!("types nest over {MAX_NESTING} deep"));
        }
        if matches!(&*name, "tuple" | "future") {
            let mut members =
                cursor.list(|it| self.declared_within(it.pick(&self.types)?, depth + 1))?;
            let is_future = name == "future" && members.len() == 1;
            return Ok(if is_future { members.remove(0) } else { Declared::Tuple(members) });
        }
        if name != "tensor" {
            return Ok(Declared::named(&name));
        }
        self.spend(&cursor, 8 * cursor.rest().len())?;
        let (sizes, element) = (cursor.list(Cursor::signed)?, cursor.pick(&self.types)?);
        let mut within = element.bytes;
        let mut element = type_name(element, &mut within)?;
        if element == "complex" {
            let part = within.pick(&self.types)?;
            element = format!("complex<{}>", type_name(part, &mut { part.bytes })?);
        }
        Ok(Declared::array(&element, sizes.into_iter().map(|it| it.try_into().ok()).collect()))
    }

    /// The attribute that the next number names, within `depth` others.
    pub(super) fn attribute(&self, outer: &mut Cursor, depth: usize) -> Parsed<Attribute> {
        let &Entry { dialect, is_encoded, bytes: mut cursor } = outer.pick(&self.attributes)?;
        self.spend(&cursor, size_of::<Attribute>() + cursor.rest().len())?;
        if depth > MAX_NESTING {
            return cursor.fail(format!("attributes nest over {MAX_NESTING} deep"));
        }
        if !is_encoded {
            return Ok(Attribute::Opaque);
        }
        let choice = |cursor: &mut Cursor, names: &[&str]| {
            let number = cursor.index()?;
            let name = names.get(number).map_or(format!("number {number}"), |&it| it.into());
            Ok(Attribute::Word(name))
        };
        Ok(match (dialect, cursor.number()?) {
            ("builtin", 0) | ("vhlo", 1) => {
                Attribute::List(cursor.list(|it| self.attribute(it, depth + 1))?)
            }
            ("builtin", 1) | ("vhlo", 6) => Attribute::Record(self.record(&mut cursor, depth + 1)?),
            ("builtin", 2) | ("vhlo", 14) => {
                let string = *cursor.pick(&self.strings)?;
                self.spend(&cursor, string.len())?;
                Attribute::Word(string.into())
            }
            ("vhlo", 2) => choice(&mut cursor, &["false", "true"])?,
            ("vhlo", 3) => choice(&mut cursor, &["EQ", "NE", "GE", "GT", "LE", "LT"])?,
            ("vhlo", 4) => {
                choice(&mut cursor, &["NOTYPE", "FLOAT", "TOTALORDER", "SIGNED", "UNSIGNED"])?
            }
            ("vhlo", 7) => choice(&mut cursor, &["FFT", "IFFT", "RFFT", "IRFFT"])?,
            ("vhlo", 8) => self.float(&mut cursor)?,
            ("builtin", 8) | ("vhlo", 9) => Attribute::Word(self.integer(&mut cursor)?.to_string()),
            ("vhlo", 11) => choice(&mut cursor, &["DEFAULT", "HIGH", "HIGHEST"])?,
            ("vhlo", 12) => choice(&mut cursor, &["DEFAULT", "THREE_FRY", "PHILOX"])?,
            ("vhlo", 13) => choice(&mut cursor, &["", "UNIFORM", "NORMAL"])?,
            ("vhlo", 16) => choice(&mut cursor, &["", "NO_TRANSPOSE", "TRANSPOSE", "ADJOINT"])?,
            ("vhlo", 15) => {
                let declared = self.declared(cursor.pick(&self.types)?)?;
                Attribute::Dense(Box::new(Attribute::Bytes(cursor.blob()?.rest().into())), declared)
            }
            ("vhlo", 17) => {
                let entry = cursor.pick(&self.types)?;
                Attribute::Word(type_name(entry, &mut { entry.bytes })?)
            }
            _ => Attribute::Opaque,
        })
    }

    fn record(&self, cursor: &mut Cursor, depth: usize) -> Parsed<Record> {
        cursor.list(|cursor| match self.attribute(cursor, depth)? {
            Attribute::Word(name) => Ok((name, self.attribute(cursor, depth)?)),
            _ => cursor.fail("an attribute's name is no string"),
        })
    }

    /// One of 8 bits is a byte. A wider one is a signed number that holds its bits.
    fn integer(&self, cursor: &mut Cursor) -> Parsed<i64> {
        let entry = cursor.pick(&self.types)?;
        Ok(match &*type_name(entry, &mut { entry.bytes })? {
            "i1" | "i2" | "i4" | "ui2" | "ui4" | "ui8" => cursor.byte()?.into(),
            "i8" => cursor.byte()?.cast_signed().into(),
            "i16" => (cursor.signed()? as i16).into(),
            "i32" => (cursor.signed()? as i32).into(),
            _ => cursor.signed()?,
        })
    }

    /// Its bits are a signed number.
    fn float(&self, cursor: &mut Cursor) -> Parsed<Attribute> {
        let entry = cursor.pick(&self.types)?;
        Ok(match &*type_name(entry, &mut { entry.bytes })? {
            "f32" => Attribute::Word(f32::from_bits(cursor.signed()? as u32).to_string()),
            "f64" => Attribute::Word(f64::from_bits(cursor.signed()? as u64).to_string()),
            _ => Attribute::Opaque,
        })
    }

    /// The innermost file, line and column in the location that is the attribute `index`.
    pub fn place(&self, index: usize) -> Option<String> {
        let mut location = Location(index);
        for _ in 0..MAX_NESTING {
            match self.parts(location).into_iter().find(|part| !matches!(part, Part::Name(_)))? {
                Part::Location(inner) => location = inner,
                Part::Frame { file, line, column } => {
                    return Some(format!("{file}:{line}:{column}"));
                }
                Part::Name(_) => break,
            }
        }
        None
    }

    fn read_location(&self, cursor: &mut Cursor) -> Parsed<Vec<Part>> {
        let inner = |cursor: &mut Cursor| cursor.index().map(|it| Part::Location(Location(it)));
        let string = |cursor: &mut Cursor| {
            Ok(self.attribute(cursor, 0)?.word().unwrap_or_default().to_owned())
        };
        Ok(match cursor.number()? {
            // A call, whose first location is the callee's.
            10 => vec![inner(cursor)?, inner(cursor)?],
            // Several that were fused, with or without metadata after them.
            12 | 13 => cursor.list(inner)?,
            14 => vec![Part::Name(string(cursor)?), inner(cursor)?],
            // A point, or a range whose numbers follow their count.
            code @ (11 | 22) => {
                let file = string(cursor)?;
                let count = if code == 22 { cursor.index()? } else { 2 };
                let line = if count >= 1 { cursor.number()? as u32 } else { 0 };
                let column = if count >= 2 { cursor.number()? as u32 } else { 0 };
                vec![Part::Frame { file, line, column }]
            }
            _ => Vec::new(),
        })
    }
}

impl Locations for Tables<'_> {
    fn parts(&self, location: Location) -> Vec<Part> {
        let entry = self.attributes.get(location.0).filter(|it| it.dialect == "builtin");
        entry.and_then(|it| self.read_location(&mut { it.bytes }).ok()).unwrap_or_default()
    }

    fn own_line(&self, _: &Operation) -> Source {
        Source::UNKNOWN
    }
}

/// What the text form calls a type, without the types within it. `cursor` is left at those.
fn type_name(entry: &Entry, cursor: &mut Cursor) -> Parsed<String> {
    if !entry.is_encoded {
        let text = &cursor.rest()[..cursor.rest().len().min(80)];
        return Ok(String::from_utf8_lossy(text).trim_end_matches('\0').into());
    }
    Ok(match (entry.dialect, cursor.index()?) {
        ("vhlo", code) if code < VHLO_TYPES.len() => VHLO_TYPES[code].into(),
        // Its two lowest bits say whether it has a sign.
        ("builtin", 0) => match cursor.number()? {
            width if width & 3 == 2 => format!("ui{}", width >> 2),
            width => format!("i{}", width >> 2),
        },
        ("builtin", code @ 3..=6) => ["bf16", "f16", "f32", "f64"][code - 3].into(),
        ("builtin", 9) => "complex".into(),
        ("builtin", 13) => "tensor".into(),
        (dialect, code) => format!("!{dialect:.20}.{code}"),
    })
}
