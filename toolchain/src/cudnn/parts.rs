//! The sub-libraries of one cuDNN: that all are there, that they belong together, and what they
//! need.

use super::Subject;
use crate::cache::{Cache, Key};
use crate::elf::Binary;
use crate::search::{Search, version_parts};
use crate::text::word;
use crate::{Candidate, Code, Diagnostic, Result, Version};
use std::collections::HashSet;
use std::path::{Path, PathBuf};

/// The parts that convolutions need, each after those that it needs, and whether every release of
/// the major has it. The first is the core, on which the others depend.
fn names(major: u32) -> &'static [(&'static str, bool)] {
    match major {
        8 => {
            &[("ops_infer", true), ("cnn_infer", true), ("ops_train", false), ("cnn_train", false)]
        }
        _ => &[
            ("graph", true),
            ("engines_precompiled", true),
            ("heuristic", true),
            ("engines_runtime_compiled", true),
            ("engines_tensor_ir", false),
        ],
    }
}

/// The libraries that come with the C library, which is loaded whatever happens.
const GLIBC: [&str; 6] =
    ["ld-linux", "libc.so", "libm.so", "libdl.so", "libpthread.so", "librt.so"];

struct Part {
    name: &'static str,
    location: Candidate,
    binary: Binary,
}

impl Part {
    /// Some parts export their version as a constant, with a byte for each number.
    fn version(&self) -> Option<Version> {
        let number = self.binary.constant(&format!("cudnn_{}_version", self.name))?;
        Some(Version(number >> 16, number >> 8 & 0xff, number & 0xff))
    }
}

/// What the files tell of a cuDNN, if they do.
pub(super) struct Release {
    pub version: Option<Version>,
    /// The CUDA major that it was built for.
    pub cuda: Option<u32>,
}

pub(super) struct Parts<'a> {
    search: &'a Search,
    library: &'a Subject,
    parts: Vec<Part>,
}

impl<'a> Parts<'a> {
    pub fn gather(search: &'a Search, library: &'a Subject, major: u32) -> Result<Self> {
        let mut this = Self { search, library, parts: Vec::new() };
        for &(name, is_in_all) in names(major) {
            let file = format!("libcudnn_{name}.so.{major}");
            let Some(location) = library.location.beside(&file) else {
                let is_required = is_in_all || major == 9 && this.asks_for(name);
                match search.named(&file).next() {
                    _ if !is_required => continue,
                    Some(other) => return Err(this.mixed(&other, "lies in another folder")),
                    None => {
                        return Err(
                            library.error(Code::CudnnIncomplete, format!("cuDNN lacks {file}"))
                        );
                    }
                }
            };
            let binary = Binary::open(&location.path).map_err(|why| {
                library
                    .error(Code::CudnnIncomplete, format!("cuDNN's {file} {why}"))
                    .with_evidence(&location)
            })?;
            this.check_unrivalled(&location, &file)?;
            this.parts.push(Part { name, location, binary });
        }
        Ok(this)
    }

    /// Checks that they are of one release, and tells which. That takes reading megabytes of
    /// symbols, so it is remembered.
    pub fn release(&self, main: &Binary, cache: &Cache) -> Result<Release> {
        let locations =
            self.parts.iter().map(|part| &part.location).chain([&self.library.location]);
        let key = Key::of_files("cudnn", locations.map(|location| &*location.path));
        let remembered = cache.get(key).and_then(|bytes| {
            let (version, cuda) = str::from_utf8(&bytes).ok()?.split_once(' ')?;
            Some(Release {
                version: Some(Version::parse(version)?),
                cuda: Some(cuda.parse().ok()?),
            })
        });
        if let Some(release) = remembered {
            return Ok(release);
        }
        let (version, cuda) = (self.parts.first().and_then(Part::version), self.cuda());
        self.check_one_release(main, version)?;
        if let Some((version, cuda)) = version.zip(cuda) {
            cache.put(key, format!("{version} {cuda}").as_bytes());
        }
        Ok(Release { version, cuda })
    }

    /// Whether the core has this part's name among its strings.
    fn asks_for(&self, name: &str) -> bool {
        self.parts.first().is_some_and(|core| core.binary.mentions(&format!("libcudnn_{name}.so")))
    }

    fn check_unrivalled(&self, location: &Candidate, file: &str) -> Result<()> {
        let is_rival = |it: &&Candidate| {
            version_parts(&it.path, file).is_some() && it.path != location.real_path()
        };
        let rival = self.search.loaded.iter().find(is_rival);
        rival
            .map_or(Ok(()), |rival| Err(self.mixed(rival, "is loaded already from another folder")))
    }

    /// A part of another release has another number in its name or its constant, or else, being
    /// C++, asks the core for functions that this core lacks.
    fn check_one_release(&self, main: &Binary, version: Option<Version>) -> Result<()> {
        let major = |binary: &Binary| {
            binary.soname().and_then(|it| Some(it.rsplit_once('.')?.1.to_owned()))
        };
        let mut offered = HashSet::new();
        for part in &self.parts {
            let is_cudnn = |symbol: &&[u8]| {
                symbol.starts_with(b"_Z") && memchr::memmem::find(symbol, b"N5cudnn").is_some()
            };
            let is_foreign = part.location.differs_in_release(&self.library.location)
                || major(&part.binary).zip(major(main)).is_some_and(|(a, b)| a != b)
                || part.version().is_some_and(|it| Some(it) != version)
                || !part
                    .binary
                    .imports()
                    .into_iter()
                    .filter(is_cudnn)
                    .all(|it| offered.contains(it));
            if is_foreign {
                let core = self
                    .parts
                    .first()
                    .map(|core| &core.location)
                    .filter(|&it| *it != part.location);
                let error = self.mixed(&part.location, "is of another release than the rest");
                return Err(core.into_iter().fold(error, Diagnostic::with_evidence));
            }
            offered.extend(part.binary.exports().into_iter().filter(is_cudnn));
        }
        Ok(())
    }

    fn mixed(&self, part: &Candidate, how: &str) -> Diagnostic {
        let message = format!("two cuDNNs are mixed: {} {how}", file_name(&part.path));
        self.library.error(Code::CudnnMixed, message).with_evidence(part)
    }

    /// The CUDA major that it was built for, going by the cuBLASLt that it will open.
    fn cuda(&self) -> Option<u32> {
        let opener =
            self.parts.iter().find(|it| ["ops_infer", "engines_precompiled"].contains(&it.name));
        opener?.binary.parse_after("libcublasLt.so.", |major| major.parse().ok())
    }

    /// `first` and then the parts, each after whatever else it needs, such as zlib.
    pub fn in_loading_order(&self, first: Vec<PathBuf>) -> Result<Vec<PathBuf>> {
        let own: Vec<_> =
            first.into_iter().chain(self.parts.iter().map(|it| it.location.path.clone())).collect();
        let (mut order, mut seen) = (Vec::new(), HashSet::new());
        own.iter().try_for_each(|path| self.add(path, &mut order, &mut seen)).map(|()| order)
    }

    /// `seen` has the names that the loader will know by then.
    fn add(&self, path: &Path, order: &mut Vec<PathBuf>, seen: &mut HashSet<String>) -> Result<()> {
        let binary = Binary::open(path).map_err(|why| {
            self.library.error(Code::CudnnIncomplete, format!("{} {why}", word(path)))
        })?;
        seen.extend(binary.soname().into_iter().chain([file_name(path)]));
        for name in binary.needed() {
            let is_loaded =
                self.search.loaded.iter().any(|it| version_parts(&it.path, &name).is_some());
            if is_loaded
                || GLIBC.iter().any(|it| name.starts_with(it))
                || !seen.insert(name.clone())
            {
                continue;
            }
            let own = binary.run_path().into_iter().map(|folder| folder.join(&name));
            let mut places = own.chain(self.search.named(&name).map(|it| it.path));
            let found = places.find(|place| Binary::open(place).is_ok());
            self.add(&found.ok_or_else(|| self.lacking(&name, path))?, order, seen)?;
        }
        order.push(path.into());
        Ok(())
    }

    fn lacking(&self, name: &str, needer: &Path) -> Diagnostic {
        let error = self.library.error(Code::CudnnIncomplete, format!("cuDNN lacks {name}"));
        let error = error.with_evidence(format!("it is needed by {}", word(needer)));
        let (debian, conda) = match name {
            "libz.so.1" => ("zlib1g", "libzlib"),
            "libstdc++.so.6" => ("libstdc++6", "libstdcxx"),
            "libgcc_s.so.1" => ("libgcc-s1", "libgcc"),
            _ => return error,
        };
        error.with_fix(format!(
            "`sudo apt install {debian}`, or `conda install -c conda-forge {conda}`"
        ))
    }
}

fn file_name(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}
