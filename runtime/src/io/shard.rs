//! One `.safetensors` file whose arrays are used where they are.

use crate::Result;
use crate::formats::file::{self, Outcome, Sniffed};
use crate::formats::safetensors::Header;
use minxla_compiler::{Literal, SharedBytes};
use std::fs::File;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(super) struct Shard {
    pub path: PathBuf,
    header: Header,
    contents: Contents,
}

enum Contents {
    File(File),
    Memory(SharedBytes),
}

/// Some of the bytes of a file in memory.
struct Part(SharedBytes, Range<usize>);

impl AsRef<[u8]> for Part {
    fn as_ref(&self) -> &[u8] {
        &self.0.as_ref().as_ref()[self.1.clone()]
    }
}

impl Shard {
    pub fn open(path: &Path) -> Result<Self> {
        let mut reader = Sniffed::open(path)?.into_reader();
        let header = Header::read(&mut reader).map_err(|why| file::blame(path, why))?;
        let shard =
            Self { path: path.into(), header, contents: Contents::File(reader.into_inner().1) };
        shard.check_length().map_err(|why| file::blame(path, why))?;
        Ok(shard)
    }

    pub fn from_bytes(bytes: SharedBytes) -> Result<Self> {
        let path = Path::new("the checkpoint's bytes");
        let header =
            Header::read(&mut bytes.as_ref().as_ref()).map_err(|why| file::blame(path, why))?;
        let shard = Self { path: path.into(), header, contents: Contents::Memory(bytes) };
        shard.check_length().map_err(|why| file::blame(path, why))?;
        Ok(shard)
    }

    fn check_length(&self) -> Outcome<()> {
        self.header.check_length(match &self.contents {
            Contents::File(file) if !file.metadata()?.is_file() => {
                return Err("only a regular file can be mapped; read it with `io::load`".into());
            }
            Contents::File(file) => file.metadata()?.len(),
            Contents::Memory(bytes) => bytes.as_ref().as_ref().len() as u64,
        })
    }

    pub fn names(&self) -> Vec<String> {
        self.header.names()
    }

    pub fn read(&self, name: &str) -> Result<Literal> {
        let read = || -> Outcome<Literal> {
            let (ty, range) = (self.header.ty(name)?, self.header.range(name)?);
            // The file may have been cut since it was opened.
            self.check_length()?;
            let bytes: SharedBytes = match &self.contents {
                Contents::Memory(all) => Arc::new(Part(all.clone(), range)),
                // Each array has a mapping of its own, so that its pages are freed with it.
                Contents::File(file) => {
                    let mut options = memmap2::MmapOptions::new();
                    // SAFETY: the range is within the file, and `Checkpoint` asks that nothing write to that.
                    Arc::new(unsafe {
                        options.offset(range.start as u64).len(range.len()).map(file)?
                    })
                }
            };
            Ok(Literal::from_shared(ty, bytes).map_err(|why| format!("`{name}`: {why}"))?)
        };
        read().map_err(|why| file::blame(&self.path, why))
    }
}
