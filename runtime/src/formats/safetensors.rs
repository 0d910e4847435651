//! The `.safetensors` format.

use super::file::Outcome;
use crate::DType;
use crate::host::host_vector;
use minxla_compiler::{Literal, Type};
use minxla_toolchain::CompactSort;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};
use serde::Deserialize;
use std::cmp::{Ordering, Reverse};
use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::io::{Read, Write};
use std::ops::Range;
use std::sync::Arc;

/// The format's own limit.
const LONGEST_HEADER: usize = 100_000_000;

/// The entry of the metadata that says by which rules trees were given their names.
const VERSION: [&str; 2] = ["minxla", "1"];

const DTYPES: [(DType, Dtype); 19] = [
    (DType::Bool, Dtype::BOOL),
    (DType::I8, Dtype::I8),
    (DType::I16, Dtype::I16),
    (DType::I32, Dtype::I32),
    (DType::I64, Dtype::I64),
    (DType::U8, Dtype::U8),
    (DType::U16, Dtype::U16),
    (DType::U32, Dtype::U32),
    (DType::U64, Dtype::U64),
    (DType::F16, Dtype::F16),
    (DType::Bf16, Dtype::BF16),
    (DType::F32, Dtype::F32),
    (DType::F64, Dtype::F64),
    (DType::C64, Dtype::C64),
    (DType::F8E4M3Fn, Dtype::F8_E4M3),
    (DType::F8E5M2, Dtype::F8_E5M2),
    (DType::F8E4M3Fnuz, Dtype::F8_E4M3FNUZ),
    (DType::F8E5M2Fnuz, Dtype::F8_E5M2FNUZ),
    (DType::F8E8M0Fnu, Dtype::F8_E8M0),
];

/// An array of a type that the format lacks is stored as bytes, or for c128, as pairs of f64. Its type
/// is in the metadata, under this and its name.
const TYPE_KEY: &str = "minxla.dtype.";

/// How the format holds an array of `ty`.
fn stored_as(ty: &Type) -> (Dtype, Vec<usize>) {
    match DTYPES.iter().find(|(ours, _)| *ours == ty.dtype) {
        Some(&(_, theirs)) => (theirs, ty.shape.clone()),
        None if ty.dtype.is_complex() => (Dtype::F64, [&ty.shape[..], &[2]].concat()),
        None => (Dtype::U8, ty.shape.clone()),
    }
}

fn broken(why: impl Display) -> Box<dyn std::error::Error> {
    format!("not a whole .safetensors file: {why}").into()
}

/// The next `count` bytes of `file`.
fn read_bytes(file: &mut impl Read, count: usize) -> Outcome<Vec<u8>> {
    // If there is no room for what it claims, it may well not have that much.
    let mut bytes = host_vector(count).unwrap_or_default();
    if file.take(count as u64).read_to_end(&mut bytes)? < count {
        return Err(broken("it is cut short"));
    }
    Ok(bytes)
}

/// Reads past the next `count` bytes of `file`, and keeps none.
fn skip_bytes(file: &mut impl Read, count: usize) -> Outcome<()> {
    if std::io::copy(&mut file.take(count as u64), &mut std::io::sink())? < count as u64 {
        return Err(broken("it is cut short"));
    }
    Ok(())
}

/// Whether the file that begins with `start` can be one: a header's length, and then JSON.
pub fn is_start(start: &[u8]) -> bool {
    matches!(start, [_, _, _, _, 0, 0, 0, 0, json @ ..] if json.trim_ascii_start().starts_with(b"{"))
}

/// What a file says of its arrays, so that wrong ones are refused before any is read.
pub struct Header {
    metadata: HashMap<String, String>,
    entries: BTreeMap<String, Entry>,
    /// Where the first array starts in the file.
    data_start: usize,
    /// The bytes of all the arrays.
    data_len: usize,
}

/// The crate's own type would refuse a whole file for one type of element that it does not know.
#[derive(Deserialize)]
struct Entry {
    dtype: String,
    shape: Vec<usize>,
    data_offsets: (usize, usize),
}

#[derive(Deserialize)]
struct Json {
    #[serde(rename = "__metadata__")]
    metadata: Option<HashMap<String, String>>,
    #[serde(flatten)]
    entries: BTreeMap<String, Entry>,
}

impl Header {
    /// Reads the start of a file.
    pub fn read(file: &mut impl Read) -> Outcome<Self> {
        let length = read_bytes(file, size_of::<u64>())?;
        let length = length.iter().rfold(0, |length, &byte| length << 8 | usize::from(byte));
        if length > LONGEST_HEADER {
            return Err(broken("it does not start with the length of a header"));
        }
        let Json { metadata, entries } =
            serde_json::from_slice(&read_bytes(file, length)?).map_err(broken)?;
        let metadata = metadata.unwrap_or_default();
        let mut header =
            Self { metadata, entries, data_start: size_of::<u64>() + length, data_len: 0 };
        for name in header.names() {
            let (start, end) = header.entries[&name].data_offsets;
            let len = end.checked_sub(start).filter(|_| start == header.data_len);
            let fits =
                |len| header.ty(&name).map_or(true, |ty| ty.check().is_ok() && ty.bytes() == len);
            if !len.is_some_and(fits) {
                return Err(broken(format!(
                    "the offsets of `{name}` do not suit its shape or the others"
                )));
            }
            header.data_len = end;
        }

        let [key, ours] = VERSION;
        match header.metadata(key) {
            Some(other) if other != ours => {
                Err(format!("its format is version {other:.20}; upgrade minxla").into())
            }
            _ => Ok(header),
        }
    }

    fn metadata(&self, key: &str) -> Option<&str> {
        self.metadata.get(key).map(String::as_str)
    }

    /// Whether it says that PyTorch wrote it, as the files of Hugging Face's libraries do.
    pub fn is_from_pytorch(&self) -> bool {
        self.metadata("format") == Some("pt")
    }

    /// The names of its arrays, in the order in which they are stored.
    pub fn names(&self) -> Vec<String> {
        let mut names = Vec::from_iter(self.entries.keys().cloned());
        names.order_by_key(|name| self.entries[name].data_offsets);
        names
    }

    /// Checks that a file of this `length` holds its arrays and no more.
    pub fn check_length(&self, length: u64) -> Outcome<()> {
        match length.cmp(&(self.data_start.saturating_add(self.data_len) as u64)) {
            Ordering::Less => Err(broken("it is cut short")),
            Ordering::Equal => Ok(()),
            Ordering::Greater => Err(broken("there is more after its arrays")),
        }
    }

    /// Where one of its arrays is, in a file whose length has been checked.
    pub fn range(&self, name: &str) -> Outcome<Range<usize>> {
        let (start, end) = self.entry(name)?.data_offsets;
        Ok(self.data_start + start..self.data_start + end)
    }

    /// Whether it has an array of this name.
    pub fn contains(&self, name: &str) -> bool {
        self.entries.contains_key(name)
    }

    fn entry(&self, name: &str) -> Outcome<&Entry> {
        Ok(self.entries.get(name).ok_or_else(|| format!("it has no array `{name}`"))?)
    }

    /// The type of one of its arrays.
    pub fn ty(&self, name: &str) -> Outcome<Type> {
        let entry = self.entry(name)?;
        if let Some(noted) = self.metadata(&format!("{TYPE_KEY}{name}")) {
            let dtype = DType::ALL.iter().find(|dtype| dtype.to_string() == noted);
            let dtype =
                *dtype.ok_or_else(|| format!("`{name}` holds {noted:.20}, which minxla lacks"))?;
            let rank = entry.shape.len().saturating_sub(dtype.is_complex().into());
            let ty = Type::new(dtype, &entry.shape[..rank]);
            // Another program may have converted the array, and copied the metadata.
            let (dtype, shape) = stored_as(&ty);
            if dtype.to_string() == entry.dtype && shape == entry.shape {
                return Ok(ty);
            }
        }
        let (dtype, _) = DTYPES
            .iter()
            .find(|(_, theirs)| theirs.to_string() == entry.dtype)
            .ok_or_else(|| format!("`{name}` holds {:.20}, which minxla lacks", entry.dtype))?;
        Ok(Type::new(*dtype, &entry.shape[..]))
    }

    /// Reads the rest of that file, straight into the arrays that are wanted.
    pub fn read_arrays(
        &self,
        mut file: impl Read,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Outcome<BTreeMap<String, Literal>> {
        let mut arrays = BTreeMap::new();
        // Parsing the header has checked that the arrays follow each other with no gap.
        for name in self.names() {
            let (start, end) = self.entry(&name)?.data_offsets;
            if !is_wanted(&name) {
                skip_bytes(&mut file, end - start)?;
                continue;
            }
            let array = Literal::from_shared(
                self.ty(&name)?,
                Arc::new(read_bytes(&mut file, end - start)?),
            )
            .map_err(|why| format!("`{name}`: {why}"))?;
            arrays.insert(name, array);
        }
        if file.read(&mut [0])? > 0 {
            return Err(broken("there is more after its arrays"));
        }
        Ok(arrays)
    }
}

/// Writes a file that holds `arrays`, straight from them.
pub fn write(arrays: &[(String, Literal)], file: &mut dyn Write) -> Outcome<()> {
    // With the widest elements first, each array is aligned for readers that map the file.
    let mut arrays = Vec::from_iter(arrays);
    arrays.order_by_key(|(_, array)| Reverse(array.ty().dtype.bytes()));
    let (mut entries, mut end) = (Vec::new(), 0);
    let mut metadata = HashMap::from([VERSION.map(String::from).into()]);
    for (name, array) in &arrays {
        let (dtype, shape) = stored_as(array.ty());
        if !DTYPES.contains(&(array.ty().dtype, dtype)) {
            metadata.insert(format!("{TYPE_KEY}{name}"), array.ty().dtype.to_string());
        }
        let data_offsets = (end, end + array.bytes().len());
        entries.push((name.clone(), TensorInfo { dtype, shape, data_offsets }));
        end = data_offsets.1;
    }
    let mut header = serde_json::to_vec(&Metadata::new(Some(metadata), entries)?)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    if header.len() > LONGEST_HEADER {
        return Err("the names of its arrays do not fit the 100 MB of a header".into());
    }
    file.write_all(&(header.len() as u64).to_le_bytes())?;
    file.write_all(&header)?;
    Ok(arrays.iter().try_for_each(|(_, array)| file.write_all(array.bytes()))?)
}
