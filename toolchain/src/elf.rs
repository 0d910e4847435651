//! Reads what an ELF file says about itself, without loading it.

use object::elf::{DT_NEEDED, DT_RPATH, DT_RUNPATH, DT_SONAME, DynamicTag};
use object::read::elf::{ElfFile64, ProgramHeader, Sym};
use object::{Architecture, Endianness, Object, ObjectSection, ObjectSegment, ObjectSymbol};
use object::{ReadCache, ReadRef};
use std::fs::File;
use std::path::{Path, PathBuf};

type Parsed<'a> = ElfFile64<'a, Endianness, &'a ReadCache<File>>;

/// A whole program or library for this processor. Only the parts that are asked about are read.
pub(crate) struct Binary {
    data: ReadCache<File>,
    folder: PathBuf,
}

impl Binary {
    /// The error finishes the sentence "the file …". The loader would die of `SIGBUS` on a file
    /// that is cut short.
    pub fn open(path: &Path) -> Result<Self, String> {
        let length = match path.metadata() {
            Ok(metadata) if metadata.is_file() => metadata.len(),
            Ok(_) => return Err("is no plain file".into()),
            Err(_) if path.is_symlink() => return Err("is a link to nothing".into()),
            Err(error) => return Err(format!("cannot be read: {error}")),
        };
        let file = File::open(path).map_err(|error| format!("cannot be read: {error}"))?;
        let this = Self { data: ReadCache::new(file), folder: path.with_file_name("") };
        let native = match std::env::consts::ARCH {
            "aarch64" => Architecture::Aarch64,
            "powerpc64" => Architecture::PowerPc64,
            _ => Architecture::X86_64,
        };
        let is_whole = |file: &Parsed| {
            let mut ranges = file.segments().map(|segment| segment.file_range());
            ranges.all(|(start, size)| start.saturating_add(size) <= length)
        };
        let why = match (this.data.read_bytes_at(0, 5), this.parsed()) {
            _ if length == 0 => "is empty",
            (Ok(b"\x7fELF\x01"), _) => "is for a 32-bit processor",
            (_, Some(file)) if file.architecture() != native => "is for another processor",
            (_, Some(file)) if is_whole(&file) => "",
            (Ok(b"\x7fELF\x02"), _) => "is cut short or damaged",
            _ => "is not an ELF file",
        };
        if why.is_empty() { Ok(this) } else { Err(why.into()) }
    }

    fn parsed(&self) -> Option<Parsed<'_>> {
        Parsed::parse(&self.data).ok()
    }

    fn strings(&self, tag: DynamicTag) -> Vec<String> {
        let Some(table) = self.parsed().and_then(|file| file.elf_dynamic_table().ok()) else {
            return Vec::new();
        };
        let values = table.iter().filter(|it| it.tag == tag).flat_map(|it| table.string(it));
        values.map(|bytes| String::from_utf8_lossy(bytes).into()).collect()
    }

    pub fn soname(&self) -> Option<String> {
        self.strings(DT_SONAME).pop()
    }

    /// The names of the libraries that are loaded with it.
    pub fn needed(&self) -> Vec<String> {
        self.strings(DT_NEEDED)
    }

    /// The folders in which it asks for those to be looked for.
    pub fn run_path(&self) -> Vec<PathBuf> {
        let lists = [DT_RPATH, DT_RUNPATH].map(|tag| self.strings(tag)).concat();
        let resolve = |entry: &str| match ["$ORIGIN", "${ORIGIN}"].map(|it| entry.strip_prefix(it))
        {
            [Some(rest), _] | [_, Some(rest)] => self.folder.join(rest.trim_start_matches('/')),
            _ => entry.into(),
        };
        let folders = lists.iter().flat_map(|list| list.split(':')).map(resolve);
        folders.filter(|folder| folder.is_absolute()).collect()
    }

    /// The loader that a program needs.
    pub fn interpreter(&self) -> Option<String> {
        let file = self.parsed()?;
        let mut headers = file.elf_program_headers().iter();
        let name = headers.find_map(|it| it.interpreter(file.endian(), file.data()).ok()?)?;
        Some(String::from_utf8_lossy(name).into())
    }

    /// Whether it is one of the toolkit's link-time stubs. Those have the real library's name,
    /// SONAME and exports, and what gives them away is that they need nothing.
    pub fn is_stub(&self) -> bool {
        self.needed().is_empty() && self.imports().is_empty()
    }

    /// The symbols that it defines.
    pub fn exports(&self) -> Vec<&[u8]> {
        self.symbols(true)
    }

    /// The symbols that it cannot do without.
    pub fn imports(&self) -> Vec<&[u8]> {
        self.symbols(false)
    }

    /// The names are cut from one read of their table, since a library may have a great many.
    fn symbols(&self, defined: bool) -> Vec<&[u8]> {
        let Some(file) = self.parsed() else { return Vec::new() };
        let (table, endian) = (file.elf_dynamic_symbol_table(), file.endian());
        let names = file.section_by_index(table.string_section()).and_then(|it| it.data());
        let wanted = table.iter().skip(1).filter(|symbol| match symbol.is_undefined(endian) {
            true => !defined && !symbol.is_weak(),
            false => defined,
        });
        let name = |at: u32| names.ok()?.get(at as usize..)?.split(|&byte| byte == 0).next();
        wanted.filter_map(|symbol| name(symbol.st_name(endian))).collect()
    }

    /// The value of an exported 32-bit constant.
    pub fn constant(&self, name: &str) -> Option<u32> {
        let file = self.parsed()?;
        let mut symbols = file.dynamic_symbols().filter(|it| it.size() == 4 && it.is_definition());
        let symbol = symbols.find(|it| it.name() == Ok(name))?;
        let section = file.section_by_index(symbol.section_index()?).ok()?;
        let offset = symbol.address().checked_sub(section.address())?;
        let at = section.file_range()?.0.checked_add(offset)?;
        let bytes = self.data.read_bytes_at(at, 4).ok()?;
        Some(u32::from_ne_bytes(bytes.try_into().ok()?))
    }

    fn constants(&self) -> Option<&[u8]> {
        self.parsed()?.section_by_name(".rodata")?.data().ok()
    }

    /// Whether one of its string constants holds `text`.
    pub fn mentions(&self, text: &str) -> bool {
        self.constants().is_some_and(|it| memchr::memmem::find(it, text.as_bytes()).is_some())
    }

    /// What `parse` makes of the rest of the first string constant that has `prefix` and that it accepts.
    pub fn parse_after<T>(&self, prefix: &str, parse: impl Fn(&str) -> Option<T>) -> Option<T> {
        let constants = self.constants()?;
        memchr::memmem::find_iter(constants, prefix).find_map(|at| {
            let rest = constants[at + prefix.len()..].split(|&byte| byte == 0).next()?;
            parse(str::from_utf8(rest).ok()?)
        })
    }
}
